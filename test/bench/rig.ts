/** What a measure is given, and the engine and stack that most of them start. */
import { connect, type Tenure } from "../../shared/client/index.ts";
import type { TableNames } from "../../shared/server/store/tables.ts";
import type { Child, Children } from "./child.ts";
import type { EngineApi, TableRequest } from "./processes/engine.ts";
import type { StackApi } from "./processes/stack.ts";

export interface Bench {
  children: Children;
  /** Closed when the measure ends. */
  clients: Tenure[];
  /** Chooses between the real size and the one for `--quick`. */
  size<T>(full: T, quick: T): T;
}

export interface Rig {
  engine: Child<EngineApi>;
  stack: Child<StackApi>;
  endpoint: string;
  url: string;
  tables: TableNames;
  newClient(): Tenure;
  /** The requests that reach the engine while `work` runs. */
  requestsDuring(work: () => Promise<unknown>): Promise<TableRequest[]>;
}

export async function startRig({ children, clients }: Bench): Promise<Rig> {
  const engine = children.start<EngineApi>("engine");
  const stack = children.start<StackApi>("stack");
  const endpoint = await engine.call("start");
  async function requestsDuring(work: () => Promise<unknown>): Promise<TableRequest[]> {
    await engine.call("record");
    await work();
    return engine.call("stopRecording");
  }
  const { url, tables } = await stack.call("start", endpoint);
  function newClient(): Tenure {
    const client = connect({ url });
    clients.push(client);
    return client;
  }
  return { engine, stack, endpoint, url, tables, newClient, requestsDuring };
}
