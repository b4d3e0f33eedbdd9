import type { Readable } from "node:stream";
import type { Command } from "commander";
import { HttpsProxyAgent } from "https-proxy-agent";
import { httpClient, invokingClient } from "../../../shared/client/connect.ts";
import type { Client, Tenure } from "../../../shared/client/tenure.ts";
import type { Inheritance } from "../child/inheritance.ts";
import { Failure } from "../operator/failure.ts";
import type { Audience } from "../operator/outcomes.ts";
import { Output, type Stream } from "./output.ts";

export interface Surroundings {
  /** A function, because merely opening it would change how the command under `run` reads it. */
  stdin(): Readable & { isTTY?: boolean };
  stdout: Stream;
  stderr: Stream;
  env: NodeJS.ProcessEnv;
  inherited: Inheritance;
}

interface Place {
  url?: string;
  namePrefix?: string;
  endpoint?: string;
  region?: string;
  profile?: string;
  proxy?: string;
  timeout?: number;
}

/** One use of the command: its shared options, its output, and its clients. */
export class Session {
  readonly output: Output;
  exitCode = 0;
  private readonly clients: Tenure[] = [];

  constructor(
    private readonly program: Command,
    readonly args: readonly string[],
    readonly surroundings: Surroundings,
  ) {
    this.output = new Output(surroundings.stdout, surroundings.stderr);
  }

  get cluster(): string {
    return this.program.getOptionValue("cluster");
  }

  get isClusterGiven(): boolean {
    return this.program.getOptionValueSource("cluster") === "cli";
  }

  get wantsJson(): boolean {
    return this.program.getOptionValue("json") === true;
  }

  /** A change whose reply is lost is looked into for as long as three calls may take. */
  get audience(): Audience {
    const { timeout = 15_000 } = this.program.opts<Place>();
    return { tell: (text) => this.warn(text), patienceMs: 3 * timeout };
  }

  useJson(): void {
    this.program.setOptionValue("json", true);
  }

  private get isDirect(): boolean {
    const { namePrefix, endpoint } = this.program.opts<Place>();
    return (namePrefix ?? endpoint) !== undefined;
  }

  /** Where calls go, for people to read. */
  get target(): string {
    const {
      url = this.surroundings.env.TENURE_URL,
      namePrefix = "tenure",
      region,
      endpoint,
    } = this.program.opts<Place>();
    return this.isDirect ? [`${namePrefix}-*`, endpoint ?? region].filter(Boolean).join(" at ") : String(url);
  }

  connect(): Tenure {
    return this.open().tenure;
  }

  open(): Client {
    const { url = this.surroundings.env.TENURE_URL, namePrefix, endpoint, ...flags } = this.program.opts<Place>();
    const { region, profile, proxy, timeout: timeoutMs } = flags;
    if (!url && !this.isDirect) {
      const example = "For `tenure dev` it is http://127.0.0.1:4600. For direct invoke, give --name-prefix";
      throw new Failure("USAGE", `the service's URL is missing: give --url URL, or set TENURE_URL. ${example}`);
    }
    // The message leaves the value out, since a proxy's URL can have a password in it.
    if (proxy !== undefined && !(/^https?:\/\//i.test(proxy) && URL.canParse(proxy)))
      throw new Failure("USAGE", "--proxy must be a URL such as http://proxy.internal:3128");
    const agent = proxy === undefined ? undefined : new HttpsProxyAgent(proxy, { keepAlive: true });
    const options = { cluster: this.cluster, timeoutMs, region, profile, agent };
    const client = this.isDirect
      ? invokingClient({ namePrefix, endpoint, ...options })
      : httpClient({ url, ...options });
    this.clients.push(client.tenure);
    return client;
  }

  show(value: unknown, forPeople: () => string[]): Promise<void> {
    return this.wantsJson ? this.output.json(value) : this.output.lines(forPeople());
  }

  /** On standard error, where it cannot be taken for a command's own output. */
  warn(message: string): void {
    this.output.note(this.wantsJson ? JSON.stringify({ warning: message }) : `tenure: ${message}`);
  }

  async close(): Promise<void> {
    await Promise.all(this.clients.map((tenure) => tenure.close()));
  }
}

export function examples(...lines: string[]): string {
  return `\nExamples:\n${lines.map((line) => `  ${line}`).join("\n")}`;
}
