import { expect, test } from "vitest";
import { bundled } from "../support/bundles.ts";
import { listening, spawnStack } from "../support/processes.ts";
import { runDeploy } from "./deploy-run.ts";

/** `npm run test:deploy` sets this. */
const [sessions, rounds] = process.env.FULL_DEPLOY ? [300, 2] : [24, 1];

test.for([
  ["in storage", "examples/rooms/server.ts"],
  ["saved by onSave", "test/processes/saving-rooms-process.ts"],
])(
  `a rolling deploy under ${sessions} sessions %s loses nothing, fails no request, and each server exits`,
  {
    timeout: 300_000,
  },
  async ([, program]) => {
    const { url } = await listening(spawnStack());
    const { acknowledged, lost, failedRequests, exits } = await runDeploy(url, sessions, rounds, (name) => [
      bundled(program),
      name,
    ]);
    if (process.env.FULL_DEPLOY) console.log({ acknowledged, lost, failedRequests: failedRequests.length });
    expect({ lost, failedRequests }).toEqual({ lost: 0, failedRequests: [] });
    expect(exits).toEqual(Array(3 * rounds).fill({ code: 0, stderr: "" }));
    expect(Math.min(acknowledged.requests, acknowledged.messages)).toBeGreaterThan(sessions);
  },
);
