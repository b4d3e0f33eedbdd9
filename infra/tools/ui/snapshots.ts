/** The storage of the sessions that are being looked at. A large one is costly to read, so it is read again seldom. */
import { LRUCache } from "lru-cache";
import type { Calls } from "../../../shared/client/core/paging.ts";
import { Contents } from "../../../shared/client/storage/contents.ts";
import { Loader } from "../../../shared/client/storage/loader.ts";

const SNAPSHOTS_KEPT = 4;
/** A session that keeps changing is read at no more than 100 KB a second. */
const BYTES_PER_MS = 100;

export interface Snapshot {
  contents: Contents;
  /** In order. */
  names: string[];
  /** The service's time when it was last known to be current. */
  readAt: number;
}

export class Snapshots {
  private readonly kept = new LRUCache<string, Snapshot & { stamp: string }>({ max: SNAPSHOTS_KEPT });

  /** It wakes nothing. A session that has ended has nothing stored. */
  async of(calls: Calls, primaryKey: string): Promise<Snapshot> {
    const { results, now } = await calls.call("loadStorage", { primaryKeys: [primaryKey] });
    const head = results[0]?.head;
    if (!head) return { contents: new Contents(), names: [], readAt: now };
    const stamp = JSON.stringify(head);
    const last = this.kept.get(primaryKey);
    if (last?.stamp === stamp) return Object.assign(last, { readAt: now });
    if (last && now - last.readAt < last.contents.bytes / BYTES_PER_MS) return last;
    const { contents = new Contents() } = (await new Loader(calls).load(primaryKey, {})) ?? {};
    const snapshot = { contents, names: [...contents.values.keys()].sort(), readAt: now, stamp };
    this.kept.set(primaryKey, snapshot);
    return snapshot;
  }
}
