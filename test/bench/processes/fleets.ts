/** The experiments on large fleets. Every timeout is the default, and every time is virtual. */
import type { Partitions, Sessions, TenureNode } from "../../../shared/client/index.ts";
import { mapConcurrently } from "../../../shared/runtime/concurrency.ts";
import { recoverFrom } from "./overload.ts";
import { serve } from "./serve.ts";
import { type Client, VirtualFleet } from "./virtual-fleet.ts";

const SECOND_MS = 1000;
const HOUR_MS = 3_600_000;
/** About what the local stack serves. */
const CALLS_PER_SECOND = 700;
const IDLE_HOOKS = { activate() {}, deactivate() {} };

type Server = Client & { node: TenureNode };

const range = (length: number): number[] => Array.from({ length }, (_, index) => index);
const sum = (values: number[]): number => values.reduce((total, each) => total + each, 0);

async function join(fleet: VirtualFleet, name: string): Promise<Server> {
  const client = fleet.client();
  const options = {
    nodeId: `rooms-7d9f8c6b5-${name}`,
    uris: ["http://10.20.30.40:8080"],
    labels: { zone: "us-east-1a" },
  };
  return { ...client, node: await client.tenure.join(options) };
}

/** They start within one heartbeat of one another. */
function start<T>(fleet: VirtualFleet, count: number, begin: (server: Server) => T): Promise<(Server & Awaited<T>)[]> {
  const one = async (index: number): Promise<Server & Awaited<T>> => {
    await fleet.scheduler.sleep(3333 * fleet.chance.next());
    const server = await join(fleet, String(index));
    return Object.assign(server, await begin(server));
  };
  return Promise.all(range(count).map(one));
}

const runSessions = ({ node }: Server): { sessions: Sessions } => ({
  sessions: node.sessions({ rebalance: true, ttlMs: HOUR_MS }),
});

function inFleet<Args extends unknown[], T>(experiment: (fleet: VirtualFleet, ...args: Args) => Promise<T>) {
  return (...args: Args): Promise<T> => {
    const fleet = new VirtualFleet();
    fleet.cloud.capacity.perSecond = CALLS_PER_SECOND;
    return fleet.run(() => experiment(fleet, ...args));
  };
}

const api = {
  recover: inFleet(recoverFrom),

  /** All in one instant, on a service with room for twice their calls at rest. */
  stampede: inFleet(async (fleet, count: number) => {
    fleet.cloud.capacity.perSecond = 2 * 0.43 * count;
    let suspensions = 0;
    const begin = async (index: number): Promise<TenureNode> => {
      const { node } = await join(fleet, String(index));
      node.on("suspended", () => suspensions++).sessions();
      return node;
    };
    const from = fleet.scheduler.now;
    const nodes = await Promise.all(range(count).map(begin));
    await fleet.timeUntil(() => nodes.every(({ view }) => view.nodes.length === count));
    const ms = fleet.scheduler.now - from;
    await fleet.scheduler.sleep(30 * SECOND_MS);
    return { ms, suspensions, alive: nodes.filter(({ isAlive }) => isAlive).length };
  }),

  drain: inFleet(async (fleet, sessions: number) => {
    const onSave = (session) => session.update({ attributes: { count: "1" } });
    const [leaver, ...rest] = await start(fleet, 4, ({ node }) => ({ sessions: node.sessions({ onSave }) }));
    await mapConcurrently(range(sessions), 16, (index) => leaver.sessions.run(`s${index}`, () => {}));
    await fleet.scheduler.sleep(10 * SECOND_MS);
    const from = fleet.scheduler.now;
    const { unsaved } = await leaver.node.drain();
    const ms = fleet.scheduler.now - from;
    const runMs = ms + (await fleet.timeUntil(() => sum(rest.map(({ sessions }) => sessions.size)) === sessions));
    return { ms, runMs, unsaved: unsaved.length };
  }),

  /** Write units a second on one semaphore whose holders do nothing. */
  holdPermits: inFleet(async (fleet, holders: number, processes: number) => {
    const semaphores = range(processes).map(() => fleet.client().tenure.semaphore("pool", { limit: holders }));
    let held = 0;
    for (const index of range(holders)) {
      void semaphores[index % processes].withPermit({}, () => new Promise(() => held++));
      await fleet.scheduler.sleep(37);
    }
    await fleet.timeUntil(() => held === holders);
    const before = fleet.queueWriteUnits;
    await fleet.scheduler.sleep(20 * SECOND_MS);
    return (fleet.queueWriteUnits - before) / 20;
  }),

  /** Each node has one session, so that its rebalancer compares loads. Rates are for each second. */
  idle: inFleet(async (fleet, count: number, seconds: number, replaced: number) => {
    const { scheduler } = fleet;
    const withOne = async (server: Server): Promise<object> =>
      runSessions(server).sessions.run(server.node.nodeId, () => {});
    // Only to get started sooner: what is measured runs on as many instances as it needs.
    fleet.cloud.isSingleInstance = true;
    fleet.cloud.capacity.perSecond = Number.POSITIVE_INFINITY;
    const servers: Server[] = await start(fleet, count, withOne);
    await scheduler.sleep(9 * SECOND_MS);
    fleet.cloud.isSingleInstance = false;
    const idle = await fleet.readDuring(() => scheduler.sleep(seconds * SECOND_MS));
    const churn = await fleet.readDuring(async () => {
      for (const index of range(replaced)) {
        void servers[index]?.node.drain().then(async () => withOne(await join(fleet, `new${index}`)));
        await scheduler.sleep(SECOND_MS);
      }
    });
    return {
      itemsForEachNode: idle.items / seconds / count,
      idleUnits: idle.clusterUnits / seconds,
      churnUnits: churn.clusterUnits / replaced,
      churnLogUnits: churn.logUnits / replaced,
    };
  }),

  /** From the start of the fleet until 30 s later. */
  startTogether: inFleet(async (fleet, count: number) => {
    const servers = await start(fleet, count, ({ node }) => node.failover({ onAdopt() {} }));
    await fleet.scheduler.sleep(30 * SECOND_MS);
    return sum(servers.map(({ listings }) => listings.count)) / count;
  }),

  /** Counts from the moment that the dead node is overdue until ten seconds after its last record is adopted. */
  failover: inFleet(async (fleet, survivors: number, records: number, gone: number) => {
    const { scheduler } = fleet;
    const { tenure } = fleet.client();
    await mapConcurrently(range(gone), 8, async (index) => {
      const { node } = await tenure.call("joinCluster", { nodeId: `gone-${index}`, heartbeatTimeoutMs: 100 });
      if (index % 2 === 0) await tenure.call("leaveCluster", { node });
    });
    const adopted = new Set<string>();
    const onAdopt = ({ primaryKey }: { primaryKey: string }): unknown => adopted.add(primaryKey);
    const [doomed, ...rest] = await start(fleet, survivors + 1, ({ node }) => node.failover({ onAdopt }));
    const { node, machine, calls } = doomed as Server;
    await mapConcurrently(range(records), 16, (index) => node.holdRecord(`call-${index}`, { ttlMs: HOUR_MS }));
    await scheduler.sleep(20 * SECOND_MS);
    const beats = (): number => calls.filter((name) => name === "heartbeat").length;
    const before = beats();
    await fleet.timeUntil(() => beats() > before);
    machine.isDead = true;
    const quiet = await fleet.readDuring(() => scheduler.sleep(10.4 * SECOND_MS));
    let ms = 0;
    const read = await fleet.readDuring(async () => {
      ms = await fleet.timeUntil(() => adopted.size === records);
      await scheduler.sleep(10 * SECOND_MS);
    });
    const idleItems = (quiet.items / 10_400) * (ms + 10_000);
    const fenced = rest.filter((server) => server.calls.filter((name) => name === "joinCluster").length > 1).length;
    return { ms: ms + 10_400, allItems: read.items / records, items: (read.items - idleItems) / records, fenced };
  }),

  /** The items read from a node's death until its running sessions are adopted, and it has been tidied. */
  failoverBesideIdle: inFleet(async (fleet, running: number, idle: number) => {
    const { scheduler } = fleet;
    const onSave = (session) => session.update({ attributes: { count: "1" } });
    const [doomed, ...rest] = await start(fleet, 4, ({ node }) => ({ sessions: node.sessions({ onSave }) }));
    await mapConcurrently(range(running), 16, (index) => doomed.sessions.run(`running-${index}`, onSave));
    await doomed.sessions.run("idle", (session) => onSave(session).then(() => session.release()));
    await scheduler.sleep(20 * SECOND_MS);
    await fleet.copyRecord("idle", idle);
    doomed.machine.isDead = true;
    const { items } = await fleet.readDuring(() => scheduler.sleep(60 * SECOND_MS));
    return { items, adopted: sum(rest.map(({ sessions }) => sessions.size)) };
  }),

  /** Each session gets a request about every two seconds, at any server, which passes it on as a router would. */
  rebalance: inFleet(async (fleet, sessions: number) => {
    const { scheduler, chance } = fleet;
    let [moves, failed, requests] = [0, 0, 0];
    const servers = new Map<string, Sessions>();
    const add = async (name: string): Promise<Sessions> => {
      const { node } = await join(fleet, name);
      const own = node.sessions({
        rebalance: true,
        ttlMs: HOUR_MS,
        onSave: (session) => ++moves && session.update({}),
      });
      servers.set(node.nodeId, own);
      return own;
    };
    const first = [await add("a"), await add("b")];
    await mapConcurrently(range(sessions), 16, async (index) => first[index % 2]?.run(`s${index}`, () => {}));
    await scheduler.sleep(15 * SECOND_MS);
    await Promise.all([add("c"), add("d")]);
    const request = async (key: string): Promise<boolean> => {
      for (let at = chance.pick([...servers.values()]), hops = 0; hops <= 4; hops++) {
        const result = await at.run(key, () => {});
        if (result.here) return true;
        at = servers.get(result.record?.owner?.nodeId ?? "") ?? at;
      }
      return false;
    };
    const isEven = (): boolean => [...servers.values()].every(({ size }) => Math.abs(size / (sessions / 4) - 1) <= 0.1);
    const traffic = range(sessions).map(async (index) => {
      for (const _ of range(15)) {
        await scheduler.sleep(4 * SECOND_MS * chance.next());
        requests++;
        if (!(await request(`s${index}`).catch(() => false))) failed++;
      }
    });
    const ms = await fleet.timeUntil(isEven);
    await Promise.all([...traffic, scheduler.sleep(60 * SECOND_MS)]);
    return { ms, moves, failed, requests, sizes: [...servers.values()].map(({ size }) => size) };
  }),

  partitions: inFleet(async (fleet, count: number) => {
    let moves = 0;
    const register = async ({ node }: Server): Promise<{ set: Partitions }> => ({
      set: await node.partitions("orders", count, { activate: () => moves++, deactivate() {} }),
    });
    const sets = (await start(fleet, 4, register)).map(({ set }) => set);
    const sizes = (): number[] => sets.map(({ active }) => active.length);
    const isEven = (): boolean => sum(sizes()) === count && Math.max(...sizes()) - Math.min(...sizes()) <= 1;
    await fleet.timeUntil(isEven);
    await fleet.scheduler.sleep(10 * SECOND_MS);
    moves = 0;
    sets.push((await register(await join(fleet, "fifth"))).set);
    const ms = await fleet.timeUntil(isEven);
    await fleet.scheduler.sleep(30 * SECOND_MS);
    return { ms, moves };
  }),

  /** The calls each second of the second of two nodes. */
  idleCalls: inFleet(async (fleet, kind: "partitions" | "singletons", count: number) => {
    const servers = [await join(fleet, "a"), await join(fleet, "b")];
    for (const { node } of servers) {
      if (kind === "partitions") await node.partitions("orders", count, IDLE_HOOKS);
      else for (const index of range(count)) await node.singletons.register({ id: String(index), ...IDLE_HOOKS });
    }
    await fleet.scheduler.sleep(20 * SECOND_MS);
    const { calls } = servers[1] as Server;
    const before = calls.length;
    await fleet.scheduler.sleep(120 * SECOND_MS);
    return (calls.length - before) / 120;
  }),
};
export type FleetsApi = typeof api;
serve(api);
