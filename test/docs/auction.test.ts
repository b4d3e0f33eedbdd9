import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { auctionsOn, type Services } from "../../examples/auction/auctions.ts";
import { startLocalStack } from "../../infra/local/stack.ts";
import { listen } from "../support/sockets.ts";
import { until } from "../support/until.ts";
import { serversOf } from "./servers.ts";

const HOUR_MS = 3_600_000;

function clientOf({ url }: { url: string }) {
  async function send(method: string, path: string, body?: object) {
    const headers = { "content-type": "application/json" };
    const reply = await fetch(`${url}/auctions/${path}`, { method, headers, body: JSON.stringify(body) });
    return { status: reply.status, ...(await reply.json().catch(() => ({}))) };
  }
  return {
    open: (closesInMs: unknown) => send("PUT", "vase", { closesInMs }),
    bid: (bidder: string, amount: unknown) => send("POST", "vase/bids", { bidder, amount }),
    look: () => send("GET", "vase"),
  };
}

/** Two servers in this process, on the stack's time. */
async function house(canPay: Services["canPay"] = async ({ amount }) => amount < 1000) {
  const stack = await startLocalStack();
  onTestFinished(() => stack.close());
  const news: string[] = [];
  async function start(nodeId: string) {
    const server = createServer();
    const { url } = await listen(server);
    const node = await stack.connect().join({ nodeId, uris: [url] });
    server.on("request", auctionsOn(node, { canPay, announce: (line) => news.push(line) }).app);
    return clientOf({ url });
  }
  return { stack, news, clients: [await start("a"), await start("b")] };
}

test("the highest bid wins, though it comes while a lower one's payment is being checked", async () => {
  let checks = 0;
  const { stack, news, clients } = await house(({ amount }) => sleep(++checks && amount < 100 ? 300 : 0, true));
  await clients[0].open(60_000);
  const bid = (amount: number) => clients[amount % 2].bid(`bidder-${amount}`, amount);
  const first = bid(50);
  await until("the first bid's check", () => checks > 0);
  const replies = await Promise.all([first, ...[100, 49, 48, 50].map(bid)]);
  expect(replies.map(({ status }) => status)).toEqual([201, 201, 409, 409, 409]);

  await stack.skip(61_000);
  await until("the result", () => news.length > 0);
  expect(news).toEqual(["vase goes to bidder-100 for 100"]);
  expect(await clients[1].bid("late", 200)).toMatchObject({ status: 409, state: "closed", best: { amount: 100 } });
});

test("an auction that has gone idle closes with no request, and not before its time", async () => {
  const { stack, news, clients } = await house();
  const tenure = stack.connect();
  await clients[0].open(120_000);
  await clients[1].bid("ada", 5);
  await stack.skip(80_000);
  expect(await tenure.retrieveRecord("auction:vase")).toMatchObject({ idle: true });
  expect(news).toEqual([]);

  await stack.skip(41_000);
  await until("the result", () => news.length > 0);
  expect(news).toEqual(["vase goes to ada for 5"]);
  expect((await tenure.readStorage("auction:vase")).get("state")).toBe("closed");
});

test("a late bid puts the close off", async () => {
  const [client] = (await house()).clients;
  const { closesAt } = await client.open(15_000);
  expect((await client.bid("ada", 5)).closesAt).toBeGreaterThan(closesAt + 4000);
});

test("an auction refuses what makes no sense, and changes nothing", async () => {
  const [client] = (await house()).clients;
  expect([await client.look(), await client.bid("ada", 5)]).toMatchObject([{ status: 404 }, { status: 404 }]);
  expect([await client.open("soon"), await client.look()]).toMatchObject([{ status: 400 }, { status: 404 }]);
  const { closesAt } = await client.open(HOUR_MS);
  const refused = [await client.open(1), await client.bid("ada", "5"), await client.bid("ada", 2000)];
  expect(refused.map(({ status }) => status)).toEqual([409, 400, 402]);
  expect(await client.look()).toEqual({ status: 200, state: "open", closesAt });
});

test("an auction whose server is killed is closed by another, with no request, for the bid that was accepted", async () => {
  const { stack, start, kill } = await serversOf("examples/auction/server.ts");
  const owner = await start("a");
  await clientOf(owner).open(60_000);
  expect(await clientOf(owner).bid("ada", 5)).toMatchObject({ status: 201 });
  await kill(owner);
  await stack.skip(50_000);

  const heir = await start("b");
  await heir.printed(/^vase goes to ada for 5$/m);
  expect(await clientOf(heir).look()).toMatchObject({ state: "closed", best: { bidder: "ada", amount: 5 } });
  expect([await heir.stop("SIGTERM"), heir.stderr]).toEqual([{ code: 0, signal: null }, ""]);
});
