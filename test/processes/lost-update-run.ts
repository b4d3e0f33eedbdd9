/** Real clients that update one set under a lease, the faults that befall them, and what was lost in the end. */
import { randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { CreateTableCommand, DeleteTableCommand, DynamoDBClient, waitUntilTableExists } from "@aws-sdk/client-dynamodb";
import { DynamoDBDocumentClient, GetCommand } from "@aws-sdk/lib-dynamodb";
import { expect, onTestFinished } from "vitest";
import { localConnection } from "../../infra/local/engine.ts";
import { startLocalStack } from "../../infra/local/stack.ts";
import { deleteTables } from "../../shared/server/store/provision.ts";
import { spawnScript, type TestProcess, temporaryFolder, until } from "../support/processes.ts";

const TTL_MS = 1000;
/** Every process here reads the same clock. */
const SKEW_MS = 50;

/** Where the table checks the token. docs/leases.md asks for "read and write". */
export type Guard = "read and write" | "write" | "nowhere";

export interface ClientSettings {
  name: string;
  url: string;
  endpoint: string;
  item: { TableName: string; Key: { id: string } };
  guard: Guard;
  ttlMs: number;
  /** One file that all append to, which puts their steps in one order. */
  history: string;
  /** A client that finds one of these files after its read deletes it, and stops itself before its write. */
  tickets: string[];
}

export interface Step {
  name: string;
  element: string;
  token: number;
  what: "read" | "stopped" | "acknowledged" | "refused";
}

export async function startRun(guard: Guard, clients: number): Promise<Run> {
  const dynamodbEndpoint = process.env.DYNAMODB_ENDPOINT || undefined;
  const tablePrefix = `test-${randomUUID()}`;
  const stack = await startLocalStack({ dynamodbEndpoint, tablePrefix, clockSkewMs: SKEW_MS });
  const endpoint = stack.dynamodbEndpoint;
  const client = new DynamoDBClient(localConnection(endpoint));
  const TableName = `${tablePrefix}-set`;
  onTestFinished(async () => {
    await stack.close();
    if (dynamodbEndpoint) {
      await deleteTables(localConnection(endpoint), stack.tables);
      await client.send(new DeleteTableCommand({ TableName }));
    }
    client.destroy();
  });
  await client.send(
    new CreateTableCommand({
      TableName,
      BillingMode: "PAY_PER_REQUEST",
      KeySchema: [{ AttributeName: "id", KeyType: "HASH" }],
      AttributeDefinitions: [{ AttributeName: "id", AttributeType: "S" }],
    }),
  );
  await waitUntilTableExists({ client, minDelay: 0.02, maxDelay: 1, maxWaitTime: 60 }, { TableName });

  const folder = temporaryFolder();
  const history = join(folder, "history");
  writeFileSync(history, "");
  const tickets = [join(folder, "first-ticket"), join(folder, "second-ticket")];
  const item = { TableName, Key: { id: "set" } };
  const settings = { url: stack.url, endpoint, item, guard, ttlMs: TTL_MS, history, tickets };
  const run = new Run(settings, DynamoDBDocumentClient.from(client));
  await run.addClients(clients);
  return run;
}

class Run {
  private readonly clients = new Map<string, TestProcess>();
  private started = 0;
  private stops = 0;
  private kills = 0;

  constructor(
    private readonly settings: Omit<ClientSettings, "name">,
    private readonly documents: DynamoDBDocumentClient,
  ) {}

  /** Resolves once each has had a turn. */
  async addClients(count: number) {
    const names = Array.from({ length: count }, () => this.spawnClient());
    await this.waitFor("every client's first turn", (steps) =>
      names.every((name) => steps.some((step) => step.name === name)),
    );
  }

  /** Each fault once, and then round again until `durationMs` has passed. */
  async sufferFaults(durationMs = 0) {
    const faults = [this.stopHolder, this.killHolder, this.stopTwoHolders, this.stopAnywhere, this.killAnywhere];
    const endsAt = performance.now() + durationMs;
    for (let turn = 0; turn < faults.length || performance.now() < endsAt; turn++) {
      await faults[turn % faults.length].call(this);
      await this.nextUpdate();
    }
  }

  /**
   * A holder sleeps between its read and its write while a successor makes a whole update. Neither has read the
   * other's element, so if both writes are acknowledged, one is certain to be lost.
   */
  async stopHolder() {
    const [holder] = await this.stoppedAfterReading(1);
    this.stops++;
    await this.nextUpdate();
    return this.wake(holder);
  }

  /** The old holder's write lands between its successor's read and its successor's write. */
  async stopTwoHolders() {
    const [older, newer] = (await this.stoppedAfterReading(2)).sort((a, b) => a.token - b.token);
    this.stops += 2;
    return [await this.wake(older), await this.wake(newer)];
  }

  private async killHolder() {
    const [holder] = await this.stoppedAfterReading(1);
    await this.replace(holder.name);
  }

  /** Wherever the client happens to be: waiting, acquiring, writing or releasing. */
  private async stopAnywhere() {
    const client = this.clients.get(await this.nextReader());
    client.signal("SIGSTOP");
    this.stops++;
    await sleep(TTL_MS + 2 * SKEW_MS);
    client.signal("SIGCONT");
  }

  private async killAnywhere() {
    await this.replace(await this.nextReader());
  }

  /** Ends the clients, and compares what they were told with what the table holds. */
  async finish() {
    this.expectClientsRunning();
    await Promise.all([...this.clients.values()].map((client) => client.stop("SIGKILL")));
    const { Item } = await this.documents.send(new GetCommand({ ...this.settings.item, ConsistentRead: true }));
    const stored = new Set<string>(JSON.parse(Item.elements));
    const steps = this.steps();
    const elements = (what: Step["what"]) => steps.filter((step) => step.what === what).map((step) => step.element);

    expect(elements("refused").filter((element) => stored.has(element))).toEqual([]);
    const tokens = steps.filter((step) => step.what === "read").map((step) => step.token);
    expect(new Set(tokens).size, "Rising tokens: no two grants share one").toBe(tokens.length);
    return {
      stops: this.stops,
      kills: this.kills,
      acknowledged: elements("acknowledged").length,
      refused: elements("refused").length,
      lost: elements("acknowledged").filter((element) => !stored.has(element)).length,
    };
  }

  private spawnClient(): string {
    const name = `c${this.started++}`;
    const script = new URL("lost-update-process.ts", import.meta.url);
    this.clients.set(name, spawnScript(script, [JSON.stringify({ ...this.settings, name })]));
    return name;
  }

  private async replace(name: string) {
    expect(await this.clients.get(name).stop("SIGKILL")).toEqual({ code: null, signal: "SIGKILL" });
    this.clients.delete(name);
    this.kills++;
    this.spawnClient();
  }

  private stoppedAfterReading(count: number): Promise<Step[]> {
    const from = this.steps().length;
    for (const ticket of this.settings.tickets.slice(0, count)) writeFileSync(ticket, "");
    return this.waitFor(`${count} to stop after reading`, (steps) => {
      const stopped = steps.slice(from).filter((step) => step.what === "stopped");
      return stopped.length === count && stopped;
    });
  }

  /** Gives what became of its write. The signal is repeated, since a client says that it stops before it does. */
  private wake({ name, element }: Step): Promise<Step["what"]> {
    return this.waitFor(`the write of ${element}`, (steps) => {
      this.clients.get(name).signal("SIGCONT");
      const { what } = steps.findLast((step) => step.element === element);
      return what !== "stopped" && what;
    });
  }

  /** Waits for an update that is both read and acknowledged from now on. */
  private nextUpdate() {
    const from = this.steps().length;
    return this.waitFor("a whole update", (steps) => {
      const recent = steps.slice(from);
      const read = new Set(recent.filter((step) => step.what === "read").map((step) => step.element));
      return recent.some((step) => step.what === "acknowledged" && read.has(step.element));
    });
  }

  private nextReader(): Promise<string> {
    const from = this.steps().length;
    return this.waitFor("a read", (steps) => steps.slice(from).find((step) => step.what === "read")?.name);
  }

  private waitFor<T>(what: string, check: (steps: Step[]) => T) {
    return until(what, () => {
      this.expectClientsRunning();
      return check(this.steps());
    });
  }

  private expectClientsRunning() {
    for (const [name, { child, stderr }] of this.clients) {
      if ((child.exitCode ?? child.signalCode) !== null) throw new Error(`the client ${name} ended:\n${stderr}`);
    }
  }

  /** Whatever follows the last newline is still being written. */
  private steps(): Step[] {
    const lines = readFileSync(this.settings.history, "utf8").split("\n").slice(0, -1);
    return lines.map((line) => JSON.parse(line));
  }
}
