import type { StateTrouble } from "../../contract/fleet-fields.ts";
import type { Exit, NodeRef } from "../../contract/shapes.ts";

/** What the service tells its logs and metrics. No event has a field that could hold an attribute value. */
export type ServiceEvent =
  | {
      event: "owner changed";
      how: "created" | "stored" | "adopted" | "transferred" | "woken" | "deleted";
      primaryKey: string;
      /** Left out if there was no owner, and for a store, which does not learn whom it overrides. */
      from?: NodeRef;
      to?: NodeRef;
      revision: number;
    }
  | {
      event: "node joined" | "node left" | "node evicted" | "node fenced" | "heartbeat missed";
      node: NodeRef;
      exit?: Exit;
    }
  | {
      event: "lease acquired" | "lease released" | "lease revoked" | "ticket taken" | "ticket released";
      cluster: string;
      name: string;
      token: number;
      holder?: string;
    }
  | { event: "race lost"; primaryKey: string }
  | { event: "part missing"; primaryKey: string; run: string }
  | { event: "state trouble"; kind: StateTrouble["kind"]; sessions: number; primaryKey: string; node?: NodeRef }
  | { event: "failed"; error: unknown };

export type Report = (event: ServiceEvent) => void;
