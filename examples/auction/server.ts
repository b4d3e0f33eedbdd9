// Serves auctions.ts, and prints each result.
//   TENURE_URL=http://127.0.0.1:4600 node --import tsx examples/auction/server.ts NAME [PORT]
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { connect } from "tenure";
import { auctionsOn } from "./auctions.ts";

const [nodeId, port = "0"] = process.argv.slice(2);
const server = createServer();
await once(server.listen(Number(port), "127.0.0.1"), "listening");
const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

const tenure = connect().on("error", (error) => console.error(error));
const node = await tenure.join({ nodeId, uris: [url] });
const { app, router } = auctionsOn(node, { canPay: async () => true, announce: console.log });
server.on("request", app);

process.once("SIGTERM", async () => {
  await node.drain();
  await router.close();
  server.close();
});
console.log(url);
