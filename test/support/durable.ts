/** Servers whose sessions keep everything in storage. */
import { ScanCommand } from "@aws-sdk/client-dynamodb";
import { unmarshall } from "@aws-sdk/util-dynamodb";
import type { Fleet } from "./fleet.ts";

export async function durable(fleet: Fleet, name: string, options = {}, joining = {}) {
  const member = await fleet.member(name, joining);
  const log: string[] = [];
  const sessions = member.node.sessions({
    onArrive: ({ key }) => void log.push(`arrive ${key}`),
    onLost: ({ key }, { kind }) => void log.push(`${kind} ${key}`),
    ...options,
  });
  /** The work's value. The session must be here, or free to come. */
  async function run(key: string, work, given?) {
    const result = await sessions.run(key, work, given);
    if (!result.here) throw new Error(`${key} is on ${result.record?.owner?.nodeId}`);
    return result.value;
  }
  const all = (key: string) => run(key, ({ storage }) => Object.fromEntries(storage.entries()));
  const set = (key: string, values: object) =>
    run(key, ({ storage }) => {
      for (const [each, value] of Object.entries(values)) storage.set(each, value);
    });
  /** As `kill -9` would. */
  const crash = () => {
    member.wire.cutOff();
    member.machine.isPaused = true;
  };
  return { ...member, sessions, log, run, all, set, crash };
}

/** The records table's items whose keys begin so. */
export async function itemsOf(fleet: Fleet, ...prefixes: string[]) {
  const items = [];
  let ExclusiveStartKey: object | undefined;
  do {
    const page = await fleet.engine.send(new ScanCommand({ TableName: fleet.tables.records, ExclusiveStartKey }));
    items.push(...page.Items.map((item) => unmarshall(item)));
    ExclusiveStartKey = page.LastEvaluatedKey;
  } while (ExclusiveStartKey);
  return items.filter(({ pk }) => prefixes.some((prefix) => pk.startsWith(prefix)));
}

/** Tells how a promise has ended, without waiting for it. */
export function watched(promise: Promise<unknown>) {
  const seen = { state: "waiting", value: undefined };
  promise.then(
    (value) => Object.assign(seen, { state: "resolved", value }),
    (value) => Object.assign(seen, { state: "rejected", value }),
  );
  return seen;
}
