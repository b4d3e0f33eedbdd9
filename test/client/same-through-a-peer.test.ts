/** The same raw bytes go to the owner, and through a peer, and what arrives at each end must match. */
import fc from "fast-check";
import { expect } from "vitest";
import { legal, play, scripts } from "../support/exchanges.ts";
import { httpTest as test } from "../support/fleet.ts";
import { until } from "../support/processes.ts";
import { ownerAndPeer } from "../support/routed.ts";

test.for([
  ["[slow]", 1],
  ["[scale]", 2],
])("%s 250 exchanges from seed %i are the same, and leave no socket open", async ([, seed], { fleet }) => {
  const { owner, peer } = await ownerAndPeer(fleet);
  await fc.assert(
    fc.asyncProperty(scripts.map(legal), async (script) => {
      const direct = await play(owner.server, owner.port, script);
      expect(await play(owner.server, peer.port, script)).toEqual(direct);
    }),
    { seed, numRuns: 250, timeout: 10_000, endOnFailure: true },
  );
  await until("the peer's clients to be gone", () => peer.sockets.size === 0);
  // What the peer has pooled closes when it is idle. Anything that it had leaked would stay.
  await until("the owner's connections to close", () => owner.sockets.size === 0);
  expect([...owner.errors, ...peer.errors]).toEqual([]);
});
