import { LRUCache } from "lru-cache";
import { quote } from "../contract/errors.ts";
import type { NodeRef, OwnershipRecord } from "../contract/shapes.ts";
import { type Open, type Route, Upstream, type Watchfulness } from "./upstream.ts";

const CACHED_ROUTES = 100_000;
const KNOWN_OWNERS = 5000;
/** The reply that says that a route is stale can be lost. */
const ROUTE_LIFE_MS = 5 * 60_000;

/** Where sessions were last found. A stale route is safe, since a node serves only what it holds. */
export class Routes {
  private readonly owners: LRUCache<string, Upstream, NodeRef>;
  private readonly byKey: LRUCache<string, Route>;
  private readonly nobody: Upstream;

  constructor(settings: Watchfulness) {
    const { runtime } = settings.context;
    this.nobody = new Upstream(settings);
    const sizeCalculation = (): number => 1;
    this.owners = new LRUCache({
      maxSize: KNOWN_OWNERS,
      sizeCalculation,
      memoMethod: (_id, _stale, { context }) => new Upstream(settings, context),
    });
    this.byKey = new LRUCache({
      maxSize: CACHED_ROUTES,
      sizeCalculation,
      ttl: ROUTE_LIFE_MS,
      ttlResolution: 0,
      perf: { now: () => runtime.monotonic() },
    });
  }

  /** A route ends with its owner's epoch, so use it only while `owner.isTrusted`. */
  cached(key: string): Route | undefined {
    const route = this.byKey.get(key);
    return route?.owner.isOver ? undefined : route;
  }

  /** The first HTTP address of the record's owner, if it has one. That it has none is reported. */
  learn({ primaryKey, owner: node, ownerUris }: OwnershipRecord): Route | undefined {
    // A record with no owner can name an address too. There is no heartbeat to watch for it.
    const owner = node
      ? this.owners.memo(JSON.stringify([node.cluster, node.nodeId, node.epoch]), { context: node })
      : this.nobody;
    for (const address of ownerUris) {
      const route = owner.routeTo(address);
      if (route && node) this.byKey.set(primaryKey, route);
      if (route) return route;
    }
    const given = ownerUris.map(quote).join(", ");
    owner.misaddressed(`its uris must have a URL that begins with http:// or https://, and are [${given}]`);
    return undefined;
  }

  forget(key: string, route: Route): void {
    if (this.byKey.peek(key) === route) this.byKey.delete(key);
  }

  /** Everything that is open to any owner. */
  open(): Open[] {
    return [this.nobody, ...this.owners.values()].flatMap((owner) => [...owner.open]);
  }

  letGo(): void {
    for (const owner of [this.nobody, ...this.owners.values()]) owner.letGo();
  }
}
