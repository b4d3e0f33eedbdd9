import { LRUCache } from "lru-cache";
import type { Result } from "../../contract/operations.ts";
import type { NodeRef } from "../../contract/shapes.ts";
import { delimited } from "../store/item.ts";
import { type NodeItem, type NodeName, nodeRefOf } from "../store/node-item.ts";

const NODE_CACHE_CHARACTERS = 4_000_000;
const CHARACTERS_PER_NODE = 500;
const CLUSTERS_CACHED = 1000;
const CHANGE_CACHE_CHARACTERS = 2_000_000;
const LISTINGS_CACHED = 4;
const LISTING_LIFE_MS = 1000;

type Listing = Promise<Omit<Result<"listNodes">, "now">>;

function cacheKey({ cluster, nodeId }: NodeName): string {
  return `${delimited(cluster)}${nodeId}`;
}

/** What one warm function remembers between calls. Forgetting any of it costs a read, and nothing else. */
export class Memory {
  private readonly nodes = new LRUCache<string, NodeItem>({
    maxSize: NODE_CACHE_CHARACTERS,
    sizeCalculation: (item) => item.uris.reduce((sum, uri) => sum + uri.length, CHARACTERS_PER_NODE),
  });
  private readonly views = new LRUCache<string, number>({ max: CLUSTERS_CACHED });
  /** An entry of a change log, by its key. It never changes. */
  readonly changes = new LRUCache<string, string>({
    maxSize: CHANGE_CACHE_CHARACTERS,
    sizeCalculation: (node, key) => node.length + key.length,
  });
  private readonly listings = new LRUCache<string, { at: number; page: Listing }>({ max: LISTINGS_CACHED });

  /** Nodes that start together share a listing. */
  listing(id: string, now: number, read: () => Listing): Listing {
    const known = this.listings.get(id);
    if (known && Math.abs(now - known.at) < LISTING_LIFE_MS) return known.page;
    const page = read();
    this.listings.set(id, { at: now, page });
    page.catch(() => this.listings.delete(id));
    return page;
  }

  sawNode(item: NodeItem): void {
    const node = nodeRefOf(item);
    this.sawView(node.cluster, node.epoch);
    // Replies can arrive out of order, and an older one must not undo the news of a death.
    if (!this.isDead(node)) this.nodes.set(cacheKey(node), item);
  }

  /** "Fenced" and "a later epoch" hold for good. "Missing" does not, since a join may be under way. */
  isDead(node: NodeRef): boolean {
    const item = this.nodes.get(cacheKey(node));
    return item !== undefined && (item.epoch > node.epoch || (item.epoch === node.epoch && item.ended !== undefined));
  }

  /** Full term: nobody else can fence a node before a deadline that it has been seen to have. */
  ifAlive(node: NodeRef, now: number): NodeItem | undefined {
    const item = this.nodes.get(cacheKey(node));
    return item?.epoch === node.epoch && !item.ended && item.expiresAt > now ? item : undefined;
  }

  sawView(cluster: string, viewId: number): void {
    this.views.set(cluster, Math.max(viewId, this.latestView(cluster)));
  }

  latestView(cluster: string): number {
    return this.views.get(cluster) ?? 0;
  }
}
