/** The guide's recipes, as they are printed, through a crash at the worst moment. */
import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { durable } from "../support/durable.ts";
import { TIMEOUT_MS, httpTest as test } from "../support/fleet.ts";

const guide = readFileSync(new URL("../../docs/storage.md", import.meta.url), "utf8");
const [effect, outbox] = [...guide.matchAll(/```js\n(.*?)```/gs)].map(([, code]) => code);

test("an outside effect is repeated under the same ID if its server dies", async ({ fleet }) => {
  const ids = [];
  async function charge(cents, { idempotencyKey }) {
    if (ids.push(idempotencyKey) === 1) a.crash();
    return `paid ${cents}`;
  }
  const { order, onTimer } = new Function("payments", `${effect}; return { order, onTimer };`)({ charge });
  const [a, b] = [await durable(fleet, "a", { onTimer }), await durable(fleet, "b", { onTimer })];
  await a.run("k", (session) => order(session, 250));
  await fleet.advance(2 * TIMEOUT_MS);
  expect([ids, (await b.all("k")).receipt]).toEqual([[ids[0], ids[0]], "paid 250"]);
});

test("messages from an outbox take effect once, though the sender dies after delivering them", async ({ fleet }) => {
  const delivered = [];
  async function deliver(to, message) {
    await b.run(to, (session) => receive(session, message));
    if (delivered.push(message.number) === 1) a.crash();
  }
  const { send, onTimer, receive } = new Function("deliver", `${outbox}; return { send, onTimer, receive };`)(deliver);
  const [a, b] = [await durable(fleet, "a", { onTimer }), await durable(fleet, "b", { onTimer })];
  await a.run("payer", (session) => [1, 10].map((amount) => send(session, "payee", { amount })));
  await fleet.advance(2 * TIMEOUT_MS);
  expect([delivered, (await b.all("payee")).balance, await b.all("payer")]).toEqual([[1, 2, 1, 2], 11, { sent: 2 }]);
});
