import type { NodeRef } from "../../contract/shapes.ts";
import type { Roster } from "./roster.ts";

/** One live node. */
export interface Member extends Readonly<NodeRef> {
  readonly uris: readonly string[];
  readonly labels: Readonly<Record<string, string>>;
  /** It keeps what it has, and takes nothing new. */
  readonly cordoned: boolean;
}

/** A cluster's live nodes, in order of ID. */
export interface View {
  readonly viewId: number;
  readonly nodes: readonly Member[];
}

/** The roster as users see it. It is worked out only when it is asked for. */
export class Viewer {
  private latest: { view: View; members: string } | undefined;
  private isStale = true;

  constructor(private readonly roster: Roster) {
    roster.onChange(() => {
      this.isStale = true;
    });
  }

  /** The same object, until a node comes, goes or is cordoned. */
  get view(): View {
    if (this.latest && !this.isStale) return this.latest.view;
    const live = [...this.roster.entries.values()].flatMap(({ info }) => (info.state === "alive" ? info : []));
    const nodes = live
      .sort((a, b) => (a.nodeId < b.nodeId ? -1 : 1))
      .map(({ cluster, nodeId, epoch, uris, labels, cordoned = false }) =>
        Object.freeze({
          cluster,
          nodeId,
          epoch,
          uris: Object.freeze([...uris]),
          labels: Object.freeze({ ...labels }),
          cordoned,
        }),
      );
    const members = nodes.map(({ epoch, cordoned }) => `${epoch}${cordoned}`).join();
    this.isStale = false;
    if (this.latest?.members !== members)
      this.latest = { members, view: Object.freeze({ viewId: this.roster.newestViewId, nodes: Object.freeze(nodes) }) };
    return this.latest.view;
  }
}
