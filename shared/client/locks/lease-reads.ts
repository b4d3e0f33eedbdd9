/** Those who wait for leases share their reads. Whoever is first due reads for all who are at least half way there. */
import { hasCode } from "../../contract/errors.ts";
import { limits } from "../../contract/limits.ts";
import type { Lease } from "../../contract/shapes.ts";
import { chunksOf } from "../../runtime/concurrency.ts";
import { Countdown } from "../../runtime/countdown.ts";
import { abortable } from "../../runtime/signals.ts";
import type { Context } from "../core/context.ts";
import type { CallOptions } from "../transport/caller.ts";

export interface Reading {
  lease: Lease | null;
  retryAfterMs: number;
}

export interface Reader {
  readonly cluster: string;
  readonly name: string;
  readonly pollMs: number;
  /** Another is reading for it, so it should ask now. */
  wake(): void;
}

/** Each of one client's waiters, with the time until it is worth reading for, or the read that is being made for it. */
const waitersOf = new WeakMap<Context, Map<Reader, Countdown | Promise<Reading | undefined>>>();

export class LeaseReads {
  private readonly waiters: Map<Reader, Countdown | Promise<Reading | undefined>>;

  constructor(
    private readonly context: Context,
    private readonly reader: Reader,
  ) {
    this.waiters = waitersOf.get(context) ?? new Map();
    waitersOf.set(context, this.waiters);
    this.rest();
  }

  /** Whether another is reading for this one. */
  get isFollowing(): boolean {
    return this.waiters.get(this.reader) instanceof Promise;
  }

  async read(options: CallOptions): Promise<Reading> {
    const { cluster, name } = this.reader;
    if (!this.isFollowing) this.readForOthers();
    const shared = this.waiters.get(this.reader);
    this.waiters.delete(this.reader);
    const reading = shared instanceof Promise ? await abortable(shared, options.signal) : undefined;
    return (reading ?? (await this.context.caller.call("getLease", { cluster, name }, options))) as Reading;
  }

  /** It is waiting again. */
  rest(): void {
    this.waiters.set(this.reader, Countdown.start(this.context.runtime, this.reader.pollMs / 2));
  }

  close(): void {
    this.waiters.delete(this.reader);
  }

  private readForOthers(): void {
    const { reader, waiters } = this;
    const { cluster } = reader;
    const others = [...waiters].flatMap(([other, due]) =>
      other !== reader && other.cluster === cluster && due instanceof Countdown && due.remainingMs <= 0 ? other : [],
    );
    if (others.length === 0) return;
    for (const batch of chunksOf([reader, ...others], limits.batch)) {
      const read = this.context.caller
        .call("getLeases", { cluster, names: batch.map(({ name }) => name) })
        // On an older deployment, each reads for itself.
        .catch((error: unknown) => (hasCode(error, "UNKNOWN_OPERATION") ? undefined : Promise.reject(error)));
      for (const [index, each] of batch.entries()) {
        const reading = read.then((result) => result?.leases[index]);
        reading.catch(() => {});
        waiters.set(each, reading);
        if (each !== reader) each.wake();
      }
    }
  }
}
