/**
 * Who looks after whom. The nodes that run the same kinds of work make a ring, in the order of their IDs' hashes.
 * Every node of the cluster, whatever it runs, is looked after by the next few on each ring.
 */
import { crc32 } from "node:zlib";
import type { Runs } from "../../contract/fleet-fields.ts";
import type { NodeInfo } from "../../contract/shapes.ts";
import { digest } from "../../runtime/digest.ts";
import type { Membership } from "./membership.ts";
import type { Profile } from "./profile.ts";
import type { Roster } from "./roster.ts";

/** How many watch each node's deadline. If they are dead too, the next ones find them, and look further. */
export const WATCHERS = 4;
/** How many share a dead node's records. */
export const HEIRS = 16;

function kindOf({ sessions = [], adopts = false }: Runs): string {
  return `${adopts}${sessions.length === 0 ? "" : JSON.stringify(sessions.map(({ prefix }) => prefix).sort())}`;
}

/** How far round the ring it is from one hash to another. */
function distance(from: number, to: number): number {
  return (to - from) >>> 0;
}

export class Ring {
  private known: { kind: string; peers: NodeInfo[]; ranks: Map<string, number> } | undefined;

  constructor(
    private readonly membership: Membership,
    private readonly roster: Roster,
    private readonly profile: Profile,
  ) {
    roster.onChange(() => {
      this.known = undefined;
    });
  }

  get kind(): string {
    return digest(kindOf(this.profile.runs), 22);
  }

  /** A cordoned node watches, but takes only what nobody else can. */
  get mayTake(): boolean {
    return !this.membership.isEvicted && (!this.profile.isCordoned || this.current.peers.length === 0);
  }

  /** The nodes that this one is an heir of, each with how many heirs come before this one. It is among them itself. */
  get ranks(): ReadonlyMap<string, number> {
    return this.current.ranks;
  }

  heirsOf(nodeId: string): string[] {
    const place = crc32(nodeId);
    const members = [this.membership.node, ...this.current.peers].map((member) => member.nodeId);
    return members.sort((a, b) => distance(place, crc32(a)) - distance(place, crc32(b))).slice(0, HEIRS);
  }

  private get current(): NonNullable<Ring["known"]> {
    const kind = kindOf(this.profile.runs);
    if (this.known?.kind === kind) return this.known;
    const peers = this.roster.peers().filter(({ runs, cordoned }) => runs && !cordoned && kindOf(runs) === kind);
    const own = crc32(this.membership.node.nodeId);
    const behind = Uint32Array.from(peers, ({ nodeId }) => distance(crc32(nodeId), own))
      .sort()
      .subarray(0, HEIRS);
    const ranks = new Map<string, number>();
    for (const nodeId of this.roster.entries.keys()) {
      const away = distance(crc32(nodeId), own);
      if (away <= (behind[HEIRS - 1] ?? away)) ranks.set(nodeId, behind.filter((each) => each < away).length);
    }
    this.known = { kind, peers, ranks };
    return this.known;
  }
}
