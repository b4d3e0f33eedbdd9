/** `tenure/http`: routing for Node's `http` server, and so for any framework that runs on it. */

export type { NewSession } from "../client/sessions/seeker.ts";
export type { Redirect } from "./refusal.ts";
export { type RoutingOptions, routeSessions, type SessionRouter } from "./router.ts";
