// A Yjs document server on Hocuspocus. No edit that was confirmed, or shown to another editor, is lost to a crash.
//   TENURE_URL=http://127.0.0.1:4600 node --import tsx examples/editor/server.ts NAME [PORT]
// Each document has a socket of its own, to any server:
//   new HocuspocusProvider({ url: "ws://127.0.0.1:PORT/documents/notes", name: "notes" })
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { Hocuspocus } from "@hocuspocus/server";
import { connect, type Session } from "tenure";
import { routeSessions } from "tenure/http";
import { WebSocketServer } from "ws";
import { loadDocument } from "./updates.ts";

/** One for each session, so that a document which leaves and comes back is never served from an old copy. */
function hocuspocusFor(session: Session): Hocuspocus {
  return new Hocuspocus({
    async onConnect({ documentName }) {
      if (`document:${documentName}` !== session.key) throw { reason: "the name must be the one in the URL" };
    },
    async afterLoadDocument({ document }) {
      const { onUpdate } = document.callbacks;
      const store = loadDocument(session.storage, document);
      // This runs before an update is broadcast, so the broadcast waits for it. The `onChange` hook runs after: too late.
      document.onUpdate((_, connection, update) => {
        try {
          store(update);
          onUpdate(document, connection, update);
        } catch (error) {
          // Storage is full. The copy in memory now has an edit that is not stored, so nobody may see that copy again.
          console.error(error);
          for (const { webSocket } of document.getConnections()) webSocket.terminate();
          session.release();
        }
      });
    },
  });
}

const [nodeId, port = "0"] = process.argv.slice(2);
const server = createServer((_, response) => response.writeHead(426).end());
await once(server.listen(Number(port), "127.0.0.1"), "listening");
const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

const tenure = connect().on("error", (error) => console.error(error));
const node = await tenure.join({ nodeId, uris: [url] });
const documents = node.sessions({ prefix: "document:", onArrive: hocuspocusFor, idleMs: 60_000 });

const router = routeSessions(documents, {
  keyOf: (request) => request.url?.match(/^\/documents\/([\w-]+)(?:\?|$)/)?.[1]?.replace(/^/, "document:"),
});
router.attach(server);

new WebSocketServer({ server }).on("connection", (socket, request) => {
  socket.on("error", () => {});
  const hocuspocus = router.of(request)?.state;
  if (hocuspocus) hocuspocus.handleConnection(socket, request);
  else socket.close(1008);
});

process.once("SIGTERM", async () => {
  await node.drain();
  await router.close();
  server.close();
});
console.log(url);
