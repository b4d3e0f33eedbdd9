/** Fair locks, and the listing of leases, beside the first release. */
import { expect, onTestFinished, test } from "vitest";
import { listHoldings } from "../../infra/tools/operator/holdings.ts";
import { current, releases } from "./release.ts";

const [{ released }] = releases;

/** Both releases' functions, on the same tables. */
async function halfDeployed() {
  const newer = await current("tenure/local").startLocalStack();
  const older = await released("tenure/local").startLocalStack({ dynamodbEndpoint: newer.dynamodbEndpoint });
  const clients = [];
  onTestFinished(async () => {
    for (const each of [...clients, older, newer]) await each.close();
  });
  const connect = (build, { url }) => clients[clients.push(build("tenure").connect({ url })) - 1];
  return { old: connect(released, older), fresh: connect(current, newer) };
}

test("a fair lease and the release's lease keep each other out, with rising tokens", async () => {
  const { old, fresh } = await halfDeployed();
  const first = await old.takeLease("job");
  expect(await fresh.tryWithLease("job", { fair: true }, () => {})).toMatchObject({ acquired: false });
  const waiting = fresh.withLease("job", { fair: true }, async ({ token }) => ({
    token,
    rival: await old.takeLease("job"),
  }));
  await first.release();
  const { token, rival } = await waiting;
  expect(rival.acquired).toBe(false);
  expect(token).toBeGreaterThan(first.token);
  expect((await old.takeLease("job")).token).toBeGreaterThan(token);
});

test("the release's leases come to be listed, and one that it released is not", async () => {
  const { old, fresh } = await halfDeployed();
  await (await old.join({ nodeId: "old" })).takeLease("bound");
  const { token } = (await old.call("acquireLease", { name: "termed", holder: "h", ttlMs: 60_000 })).lease;
  const names = async () => (await listHoldings(fresh, { cluster: "default" })).leases.map(({ name }) => name);
  expect(await names()).toEqual(["bound"]);
  await fresh.call("renewLease", { name: "termed", token, ttlMs: 120_000 });
  expect(await names()).toEqual(["bound", "termed"]);
  await old.call("releaseLease", { name: "termed", token });
  expect(await names()).toEqual(["bound"]);
});

test("a revocation does not pass to the grant that the release makes next", async () => {
  const { old, fresh } = await halfDeployed();
  const first = await old.takeLease("job");
  await fresh.call("revokeLease", { name: "job" });
  await first.release();
  const { token } = await old.takeLease("job");
  expect((await fresh.call("renewLease", { name: "job", token, ttlMs: 60_000 })).lease.revokedAt).toBeUndefined();
});
