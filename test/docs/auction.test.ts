import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { auctionsOn } from "../../examples/auction/auctions.ts";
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
async function house() {
  const stack = await startLocalStack();
  onTestFinished(() => stack.close());
  const news: string[] = [];
  async function start(nodeId: string) {
    const server = createServer();
    const { url } = await listen(server);
    const node = await stack.connect().join({ nodeId, uris: [url] });
    server.on("request", auctionsOn(node, (line) => news.push(line)).app);
    return clientOf({ url });
  }
  return { stack, news, clients: [await start("a"), await start("b")] };
}

test("of bids that overlap on two servers, each is accepted only above the last, and the highest wins", async () => {
  const { stack, news, clients } = await house();
  await clients[0].open(60_000);
  // The highest is among the first, so that a lower one that overlapped it would replace it.
  const amounts = Array.from({ length: 40 }, (_, at) => (at === 4 ? 100 : at + 1));
  const replies = await Promise.all(amounts.map((amount, at) => clients[at % 2].bid(`bidder-${amount}`, amount)));
  for (const [at, { status, best }] of replies.entries()) expect(status).toBe(best.amount === amounts[at] ? 201 : 409);
  expect(replies[4].status).toBe(201);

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
  const refused = [await client.open(1), await client.bid("ada", "5"), await client.bid("ada", 2_000_000)];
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
