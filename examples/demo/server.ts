// One server of the fleet. Each session is a counter: POST /sessions/<key> adds one, on whichever server owns it.
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { connect } from "tenure";
import { routeSessions } from "tenure/http";

const server = createServer();
await once(server.listen(0, "127.0.0.1"), "listening");
const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

// `npm run demo -- --ui` gives a zone, and wants more to look at.
const zone = process.argv[3];

// The timeout is short so that the demo is. The default, 10 s, suits production.
const node = await connect().join({
  nodeId: process.argv[2],
  uris: [url],
  heartbeatTimeoutMs: 3000,
  labels: zone ? { zone } : undefined,
});

const counters = node.sessions({ rebalance: zone !== undefined });
if (zone) {
  await node.singletons.register({ id: "scheduler", activate() {}, deactivate() {} });
  await node.partitions("orders", 12, { activate() {}, deactivate() {} });
}
const router = routeSessions(counters, { keyOf: (request) => request.url?.match(/^\/sessions\/([\w-]+)$/)?.[1] });
router.attach(server);

server.on("request", (request, response) => {
  const storage = router.of(request)?.storage;
  if (!storage) return void response.writeHead(404).end();
  const count = (storage.get<number>("count") ?? 0) + 1;
  storage.set("count", count);
  // The reply leaves only once the count is stored, so no kill can take back what a client has seen.
  response.end(JSON.stringify({ server: node.nodeId, count }));
});

process.once("SIGTERM", async () => {
  await node.drain();
  await router.close();
  server.close();
});
console.log(url);
