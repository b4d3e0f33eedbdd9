/** The guards of a session's life and state. */
import type { Guard } from "./guard.ts";

export const sessionGuards: Guard[] = [
  {
    name: "the gate that keeps work out of a hand-over",
    edits: [
      [
        "client/sessions/lifecycle.ts",
        'state === "running" ? open : state === "quiescing" ? "quiescing" : "shut"',
        'state === "loading" ? "shut" : "open"',
      ],
    ],
    seed: 3,
    needs: ["skew in bound", "hand a session over"],
  },
  {
    name: "the wait for work in flight",
    edits: [["client/sessions/lifecycle.ts", "if (!this.gate.isQuiet) await", "if (false) await"]],
    seed: 8,
    needs: ["skew in bound", "hand a session over"],
  },
  {
    name: "the way in for work that other work has started",
    edits: [
      [
        "client/sessions/gate.ts",
        'if (work.gate.mode === "quiescing") return true;',
        'if (work.gate.mode === "quiescing") return false;',
      ],
    ],
    seed: 35,
    needs: ["skew in bound", "long grace", "hand a session over"],
  },
  {
    name: "the wait for a handler whose client has hung up",
    edits: [
      ["http/served.ts", "if (response.writableEnded || !work.isInFlight) work.finish();", "if (true) work.finish();"],
    ],
    seed: 1450,
    needs: ["skew in bound", "no storage", "long grace", "serve a request", "hand a session over"],
  },
  {
    name: "the reply that is cut off with its work",
    edits: [["http/served.ts", "work.onCut = () => response.writableEnded || response.destroy();", ""]],
    seed: 109,
    needs: ["skew in bound", "short grace", "serve a request", "hand a session over"],
  },
  {
    name: "the failed save that stops a hand-over",
    edits: [["client/sessions/saver.ts", "if (!exit.onUnsaved) throw failure;", "if (!exit.onUnsaved) return;"]],
    seed: 22,
    needs: ["skew in bound", "no storage", "hand a session over"],
  },
  {
    name: "the refusal of a save whose time is up",
    edits: [["client/sessions/saver.ts", 'current.state === "failed")', "false)"]],
    seed: 373,
    needs: ["skew in bound", "no storage", "hand a session over"],
  },
  {
    name: "the save before a node's own transfer",
    edits: [["client/fleet.ts", "if (sessions.size === 0) return", "if (true) return"]],
    seed: 2,
    needs: ["skew in bound", "no storage", "transfer one's own session"],
  },
  {
    name: "the drain of a node that is evicted",
    edits: [["client/cluster/membership.ts", "await this.onEvicted?.().catch(this.context.report);", ""]],
    seed: 1482,
    needs: ["skew in bound", "no storage"],
  },
  {
    name: "the receiver that runs the prefix",
    edits: [["contract/placement.ts", 'if (!sessions && thing.kind === "session") return undefined;', ""]],
    seed: 10,
    needs: ["mixed prefixes"],
  },
  {
    name: "the keeping of a session that has stored",
    edits: [["client/holds/hold.ts", "(kept || (keep && content !== undefined))", "false"]],
    seed: 2,
    needs: ["kept", "no storage"],
  },
  {
    name: "the kept record that no ttlMs shortens",
    edits: [["server/rules/records/life.ts", "now + ttlMs : NEVER - 1", "now + ttlMs : NEVER"]],
    seed: 1,
    needs: ["keep, or stop keeping"],
  },
  {
    name: "a kept record's links, which have no TTL",
    edits: [["server/store/links.ts", "set.until === NEVER ? {} :", "set.until === NEVER ? { ttl: 1 } :"]],
    seed: 2,
    needs: ["keep, or stop keeping", "look up by key"],
  },
  {
    name: "the save as a term runs out",
    edits: [
      ["client/sessions/directory.ts", "if (this.membership.isFading && member.state", "if (false && member.state"],
    ],
    seed: 2,
    needs: ["skew in bound", "no storage", "kept"],
  },
  {
    name: "the sending of the last save after an outage",
    edits: [
      [
        "client/sessions/lifecycle.ts",
        '(this.isDirty && this.saver) || this.journal?.isSettled === false ? "unsent" : "gone"',
        '"gone"',
      ],
    ],
    seed: 15,
    needs: ["skew in bound", "no storage", "kept"],
  },
  {
    name: "the token that the last save needs",
    edits: [["client/holds/hold.ts", "if (current.owner?.token !== this.handle.token) throw this.lost();", ""]],
    seed: 180,
    needs: ["skew in bound", "no storage", "kept"],
  },
  {
    name: "the notice of what was given",
    edits: [
      [
        "server/rules/records/telling.ts",
        "return listens(receiver) && !isSameNode(from, nodeRefOf(receiver));",
        "return false;",
      ],
    ],
    seed: 40,
    needs: ["hand a session over"],
  },
  {
    name: "the notice of what was taken",
    edits: [
      [
        "server/rules/records/telling.ts",
        "return owner?.turn !== undefined && !isSameNode(from, owner);",
        "return false;",
      ],
    ],
    seed: 15,
    needs: ["skew in bound", "move a session from outside"],
  },
  {
    name: "the notice of what was asked",
    edits: [["server/rules/records/notices.ts", 'await tell(call, node, { kind: "record", subjects, toNodeId });', ""]],
    seed: 425,
    needs: ["skew in bound", "move a session from outside"],
  },
  {
    name: "the second look at a hold that was lost",
    edits: [
      [
        "client/failover/reconciler.ts",
        'if (why === "lost") this.look(key, { again: why });',
        'if (why === "lost") return;',
      ],
      ["client/sessions/directory.ts", "if (!hold.wasEnded) this.reconciler.look(hold.key);", ""],
    ],
    seed: 22,
    needs: ["sessions"],
  },
];
