import { LRUCache } from "lru-cache";
import { willPass } from "../../contract/errors.ts";
import type { Result } from "../../contract/operations.ts";
import type { NodeRef } from "../../contract/shapes.ts";
import type { Context } from "../core/context.ts";
import type { OwnCallOptions } from "../transport/caller.ts";

const REMEMBERED_ENDINGS = 10_000;

export type News = Result<"readNotices">;
export type Ending = News["taken"][number];

function idOf({ kind, key, token }: Ending): string {
  return `${kind} ${token} ${key}`;
}

/** Told: one epoch's notices. Each heartbeat's reply counts them, so a node with no news makes no call. */
export class Inbox {
  /** Up to this count, every notice has been read, and its change has been seen. */
  settledUpTo = 0;
  private done: string[] = [];
  /** The news can overtake the reply to the very claim or acquire that it ends. */
  private readonly endings = new LRUCache<string, true>({ maxSize: REMEMBERED_ENDINGS, sizeCalculation: () => 1 });
  private readonly watchers = new Map<string, () => void>();

  constructor(
    private readonly context: Context,
    private readonly node: NodeRef,
    private readonly onNews: (news: News) => void,
  ) {}

  /** A read that fails, or finds a change that has yet to land, is made again at the next heartbeat. */
  counted(count: number, options: OwnCallOptions): void {
    if (count <= this.settledUpTo) return;
    this.read(count, options).catch(
      (error) => options.signal?.aborted || willPass(error) || this.context.report(error),
    );
  }

  wasTaken(ending: Ending): boolean {
    return this.endings.has(idOf(ending));
  }

  /** Returns the function that stops watching. */
  onTaken(ending: Ending, listener: () => void): () => void {
    this.watchers.set(idOf(ending), listener);
    return () => void this.watchers.delete(idOf(ending));
  }

  private async read(count: number, options: OwnCallOptions): Promise<void> {
    let pending = 0;
    let cursor: string | undefined;
    do {
      const news = await this.context.caller.ownCall(
        "readNotices",
        { node: this.node, done: this.done, cursor },
        options,
      );
      this.done = news.settled;
      if (news.given.length > 0) this.context.caller.claims.add(false);
      for (const id of news.taken.map(idOf)) {
        this.endings.set(id, true);
        this.watchers.get(id)?.();
      }
      this.onNews(news);
      pending += news.pending;
      ({ cursor } = news);
    } while (cursor !== undefined);
    if (pending === 0) this.settledUpTo = Math.max(this.settledUpTo, count);
  }
}
