import { expect } from "vitest";
import { type Fleet, SKEW_MS, TIMEOUT_MS, httpTest as test, times } from "../support/fleet.ts";
import { always, everything, throttle } from "../support/wire.ts";

/** Two heartbeats to hear, and a poll or two to take. */
const SETTLE_MS = 9000;

/** Every member shares one `running`, so a partition that is activated twice is an error. */
function shards(fleet: Fleet, count: number) {
  const running = new Map<number, AbortSignal>();
  const log: string[] = [];
  async function join(nodeId: string, onActivate?: (partition: number) => unknown) {
    const member = await fleet.member(nodeId);
    const set = await member.node.partitions("orders", count, {
      async activate({ partition, signal }) {
        expect(running.get(partition)?.aborted ?? true, `${partition} is active already`).toBe(true);
        log.push(`+${nodeId}${partition}`);
        await onActivate?.(partition);
        running.set(partition, signal);
      },
      deactivate: ({ partition }) => log.push(`-${nodeId}${partition}`),
    });
    return { ...member, set };
  }
  return { join, log };
}

const sizesOf = (members) => members.map(({ set }) => set.active.length);

function expectAllActive(members, count: number) {
  expect(members.flatMap(({ set }) => set.active).sort((a, b) => a - b)).toEqual(times(count, Number));
}

test("64 partitions spread within one of even, move as few as they must, and then cost no call", async ({ fleet }) => {
  const { join, log } = shards(fleet, 64);
  const members = [await join("a"), await join("b"), await join("c")];
  await fleet.advance(SETTLE_MS);
  expect(sizesOf(members)).toEqual([22, 21, 21]);
  const before = log.length;
  members.push(await join("d"));
  await fleet.advance(SETTLE_MS);
  expect({ sizes: sizesOf(members), hooks: log.length - before }).toEqual({ sizes: [16, 16, 16, 16], hooks: 2 * 16 });
  expectAllActive(members, 64);
  const calls = members[0].wire.calls.length;
  await fleet.advance(2 * TIMEOUT_MS);
  expect(members[0].wire.operations(calls).filter((name) => name.includes("Lease"))).toEqual([]);
  expect(members.flatMap(({ errors }) => errors)).toEqual([]);
});

test.for(["stop", "leave", "crash"])("after a %s, the others share its partitions", async (how, { fleet }) => {
  const { join, log } = shards(fleet, 6);
  const [a, ...others] = [await join("a"), await join("b"), await join("c")];
  await fleet.advance(SETTLE_MS);
  const had = a.set.active;
  await { stop: () => a.set.stop(), leave: () => a.node.leave(), crash: () => a.tenure.close() }[how]();
  expect(log.slice(-2).sort()).toEqual(had.map((partition) => `-a${partition}`));
  await fleet.advance(how === "crash" ? TIMEOUT_MS + SKEW_MS + 750 : SETTLE_MS / 2);
  expect(sizesOf(others)).toEqual([3, 3]);
});

test("a node that is suspended deactivates, and one that was fenced gets a share again", async ({ fleet }) => {
  const { join } = shards(fleet, 4);
  const [a, b] = [await join("a"), await join("b")];
  await fleet.advance(SETTLE_MS);
  a.wire.inject(everything, throttle, always);
  await fleet.advance(2 * TIMEOUT_MS);
  expect(sizesOf([a, b])).toEqual([0, 4]);
  a.wire.heal();
  await fleet.advance(2 * SETTLE_MS);
  expect({ sizes: sizesOf([a, b]), errors: [...a.errors, ...b.errors] }).toEqual({ sizes: [2, 2], errors: [] });
});

test("a partition whose activate keeps failing on one node moves to another, and stays", async ({ fleet }) => {
  const { join, log } = shards(fleet, 4);
  const a = await join("a", (partition) => partition === 0 && Promise.reject(new Error("bad disk")));
  await fleet.advance(1000);
  expect(log.filter((line) => line.endsWith("0"))).toEqual(["+a0", "-a0"]);
  const b = await join("b");
  await fleet.advance(3 * SETTLE_MS);
  expect({ sizes: sizesOf([a, b]), onB: b.set.active[0] }).toEqual({ sizes: [2, 2], onB: 0 });
  const hooks = log.length;
  await fleet.advance(6 * TIMEOUT_MS);
  expect({ hooks: log.length, errors: new Set(a.errors.map(({ message }) => message)) }).toEqual({
    hooks,
    errors: new Set(["bad disk"]),
  });
});

test("a node on which every activate fails leaves all of them to the others", async ({ fleet }) => {
  const { join } = shards(fleet, 80);
  const [a] = [await join("a"), await join("b", () => Promise.reject(new Error("broken")))];
  await fleet.advanceUntil(() => a.set.active.length < 80);
  await fleet.advanceUntil(() => a.set.active.length === 80, 6 * TIMEOUT_MS);
  expectAllActive([a], 80);
});

test("a cordoned node keeps its partitions, and takes more only if nobody else can", async ({ fleet }) => {
  const { join } = shards(fleet, 9);
  const [a, b, c] = [await join("a"), await join("b"), await join("c")];
  await fleet.advance(SETTLE_MS);
  await a.node.cordon();
  await c.node.leave();
  await fleet.advance(SETTLE_MS);
  expect(sizesOf([a, b])).toEqual([3, 6]);
  await b.node.leave();
  await fleet.advance(SETTLE_MS);
  expectAllActive([a], 9);
});

test("a partition that is released from outside is stopped, and taken again", async ({ fleet }) => {
  const { join, log } = shards(fleet, 1);
  await join("a");
  await fleet.advance(1000);
  const name = "tenure:partition:orders:0";
  await fleet.raw("releaseLease", { name, token: (await fleet.raw("getLease", { name })).lease.token });
  await fleet.advance(SETTLE_MS);
  expect(log).toEqual(["+a0", "-a0", "+a0"]);
});

test("nodes that disagree on count, and bad arguments, are refused by name", async ({ fleet }) => {
  const hooks = { activate() {}, deactivate() {} };
  const [a, b] = [await fleet.member("a"), await fleet.member("b")];
  const set = await a.node.partitions("orders", 4, hooks);
  await expect(b.node.partitions("orders", 8, hooks)).rejects.toThrow('count is 8, but node "a" runs "orders" with 4');
  await expect(a.node.partitions("orders", 4, hooks)).rejects.toThrow("registered on this node already");
  for (const count of [0, 1025, 1.5, "4"])
    await expect(a.node.partitions("other", count, hooks)).rejects.toThrow(
      "count must be a whole number from 1 to 1024",
    );
  await expect(a.node.partitions("", 4, hooks)).rejects.toThrow("name must be");
  await expect(a.node.partitions("other", 4, {})).rejects.toThrow("activate must be a function");
  await fleet.advance(SETTLE_MS);
  expect(JSON.stringify(set)).toBe('{"name":"orders","count":4,"active":[0,1,2,3]}');
});

test("small sets are spread over the fleet, and a node that would get none causes no move", async ({ fleet }) => {
  let moves = 0;
  async function server(nodeId: string, counts: number[]) {
    const { node } = await fleet.member(nodeId);
    const hooks = { activate: () => moves++, deactivate() {} };
    const sets = [];
    for (const [index, count] of counts.entries())
      sets.push(await node.partitions(`${counts.length}-${index}`, count, hooks));
    return () => sets.flatMap(({ active }) => active).length;
  }
  const [many, few] = [[], []];
  for (const nodeId of ["a", "b", "c", "d"]) many.push(await server(nodeId, [1, 2, 1, 2, 1, 2, 1, 2]));
  for (const nodeId of ["w", "x", "y"]) few.push(await server(nodeId, [1, 2]));
  await fleet.advance(TIMEOUT_MS);
  expect([...many, ...few].map((size) => size())).toEqual([3, 3, 3, 3, 1, 1, 1]);
  moves = 0;
  const extra = await server("z", [1, 2]);
  await fleet.advance(TIMEOUT_MS);
  expect([extra(), moves]).toEqual([0, 0]);
});
