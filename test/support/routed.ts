/** Routed servers for which every request is for the session "k". One that is served is emitted as "exchange". */
import { createServer } from "node:http";
import { leaveHeadroom } from "../../shared/http/headroom.ts";
import { routeSessions } from "../../shared/http/index.ts";
import type { Fleet } from "./fleet.ts";
import { listen } from "./sockets.ts";

export async function routed(fleet: Fleet, name: string) {
  const server = createServer({ keepAliveTimeout: 0 });
  const listening = await listen(server);
  const { node, errors } = await fleet.member(name, { uris: [listening.url] });
  const sessions = node.sessions();
  const router = routeSessions(sessions, { keyOf: () => "k" });
  router.attach(server);
  leaveHeadroom(server);
  for (const event of ["request", "upgrade"]) server.on(event, (...both) => server.emit("exchange", ...both));
  return { ...listening, server, sessions, router, errors };
}

export async function ownerAndPeer(fleet: Fleet) {
  const [owner, peer] = [await routed(fleet, "owner"), await routed(fleet, "peer")];
  await owner.sessions.run("k", () => {});
  return { owner, peer };
}
