import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as wait } from "node:timers/promises";
import { describe, expect, onTestFinished } from "vitest";
import { startLocalStack } from "../../infra/local/stack.ts";
import { listenOnLoopback } from "../../infra/loopback/loopback.ts";
import { connect } from "../../shared/client/index.ts";
import { recoverFrom } from "../bench/processes/overload.ts";
import { VirtualFleet } from "../bench/processes/virtual-fleet.ts";
import { TIMEOUT_MS, tally, httpTest as test, times } from "../support/fleet.ts";
import { always, everything, loseRequest, throttle } from "../support/wire.ts";

describe("Recovers", () => {
  for (const kind of ["stall", "throttle"] as const) {
    for (const heartbeatTimeoutMs of [3000, 10_000]) {
      test(`ten nodes with a ${heartbeatTimeoutMs} ms timeout come back from a ${kind}, once, with no sweep`, async () => {
        const fleet = new VirtualFleet();
        const result = await fleet.run(() =>
          recoverFrom(fleet, { kind, nodes: 10, heartbeatTimeoutMs, forMs: 10_000 }),
        );
        expect(result).toMatchObject({ alive: 10, suspended: 10, fenced: 0 });
        expect(result.backInMs).toBeLessThan(10_000 + heartbeatTimeoutMs);
        expect(result.callsAfter.sweepNode).toBeUndefined();
        if (kind === "stall") expect(result.rateDuring).toBeLessThanOrEqual(1.25);
      });
    }
  }

  test("nodes with many sessions to save and load again do not hold themselves down", async () => {
    const fleet = new VirtualFleet();
    const trouble = { kind: "stall", nodes: 4, sessions: 20, heartbeatTimeoutMs: 10_000, forMs: 10_000 } as const;
    const result = await fleet.run(() => recoverFrom(fleet, trouble));
    expect(result).toMatchObject({ alive: 4, suspended: 4, running: 80 });
    expect(result.rateDuring).toBeLessThanOrEqual(1.25);
  });

  test("a heartbeat that fails is sent again at once, and one that hangs is left to the next", async ({ fleet }) => {
    const { wire, events } = await fleet.member("a");
    const beats = () => tally(wire.operations()).heartbeat;
    wire.inject("heartbeat", loseRequest);
    await fleet.advance(TIMEOUT_MS / 3 + 50);
    expect([beats(), events]).toEqual([2, []]);
    wire.cutOff();
    await fleet.advance(3 * TIMEOUT_MS);
    expect(beats()).toBe(2 + 9);
  });

  test("a call that was out as a stall began is not sent again until something is answered", async ({ fleet }) => {
    const { tenure, wire } = await fleet.member("a");
    wire.cutOff();
    const read = tenure.retrieveRecord("key", { timeoutMs: 3 * TIMEOUT_MS });
    await fleet.advance(2 * TIMEOUT_MS);
    expect(tally(wire.operations()).retrieveRecord).toBe(1);
    wire.heal();
    expect(await fleet.run(read)).toBeNull();
  });

  test("retries are a small share of the calls to a service that fails them all", async ({ fleet }) => {
    const { tenure, wire } = await fleet.client();
    wire.inject(everything, loseRequest, always);
    await fleet.run(Promise.allSettled(times(60, (index) => tenure.retrieveRecord(`k${index}`))));
    expect(wire.calls.length).toBeLessThanOrEqual(70);
  });

  test("a flood that has spent its retries leaves a heartbeat its own", async ({ fleet }) => {
    const { tenure, wire } = await fleet.member("a");
    wire.inject("retrieveRecord", throttle, always);
    for (const index of times(30, String)) tenure.retrieveRecord(index).catch(() => {});
    wire.inject("heartbeat", loseRequest);
    await fleet.advance(TIMEOUT_MS / 3 + 50);
    expect(tally(wire.operations()).heartbeat).toBe(2);
  });

  test("a save that is throttled for ten seconds is still stored", async ({ fleet }) => {
    const { node, wire } = await fleet.member("a");
    const hold = await node.holdRecord("k");
    wire.inject("updateRecord", throttle, always);
    const saving = hold.update({ attributes: { n: "1" } });
    await fleet.advance(10_000);
    wire.heal();
    await fleet.run(saving);
    expect(hold.record.attributes).toEqual({ n: "1" });
  });

  test("600 writes all succeed through a gateway whose functions run ten at a time", { timeout: 180_000 }, async () => {
    const stack = await startLocalStack();
    let [running, turnedAway] = [0, 0];
    const gateway = createServer(async (request, response) => {
      const body = await text(request);
      if (running >= 10) return void response.writeHead(503).end(`{"message":"Service Unavailable ${++turnedAway}"}`);
      running++;
      const [reply] = await Promise.all([fetch(`${stack.url}${request.url}`, { method: "POST", body }), wait(5)]);
      const answer = await reply.text();
      running--;
      response.writeHead(reply.status).end(answer);
    });
    const tenure = connect({ url: await listenOnLoopback(gateway, 0), timeoutMs: 600_000 });
    onTestFinished(async () => {
      await tenure.close();
      await Promise.all([once(gateway.close(), "close"), stack.close()]);
    });
    const writes = await Promise.allSettled(times(600, (index) => tenure.createRecord(`k${index}`)));
    expect(tally(writes.map(({ status }) => status))).toEqual({ fulfilled: 600 });
    expect(turnedAway).toBeGreaterThan(0);
    expect(turnedAway).toBeLessThan(600);
  });
});
