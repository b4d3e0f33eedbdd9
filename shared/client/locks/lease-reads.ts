/** Those who wait for leases share their reads. Whoever is first due reads for all who are at least half way there. */
import { limits } from "../../contract/limits.ts";
import { chunksOf } from "../../runtime/concurrency.ts";
import { Countdown } from "../../runtime/countdown.ts";
import { abortable } from "../../runtime/signals.ts";
import type { Context, LeaseReading, LeaseWaiter } from "../core/context.ts";
import type { CallOptions } from "../transport/caller.ts";

export class LeaseReads {
  constructor(
    private readonly context: Pick<Context, "caller" | "runtime" | "leaseWaiters">,
    private readonly reader: LeaseWaiter,
  ) {
    this.rest();
  }

  /** Whether another is reading for this one. */
  get isFollowing(): boolean {
    return this.context.leaseWaiters.get(this.reader) instanceof Promise;
  }

  async read(options: CallOptions): Promise<LeaseReading> {
    const { cluster, name } = this.reader;
    if (!this.isFollowing) this.readForOthers();
    const shared = this.context.leaseWaiters.get(this.reader);
    this.context.leaseWaiters.delete(this.reader);
    if (shared instanceof Promise) return abortable(shared, options.signal);
    return this.context.caller.call("getLease", { cluster, name }, options);
  }

  /** It is waiting again. */
  rest(): void {
    this.context.leaseWaiters.set(this.reader, Countdown.start(this.context.runtime, this.reader.pollMs / 2));
  }

  close(): void {
    this.context.leaseWaiters.delete(this.reader);
  }

  private readForOthers(): void {
    const { reader } = this;
    const { caller, leaseWaiters: waiters } = this.context;
    const { cluster } = reader;
    const others = [...waiters].flatMap(([other, due]) =>
      other !== reader && other.cluster === cluster && due instanceof Countdown && due.remainingMs <= 0 ? other : [],
    );
    if (others.length === 0) return;
    for (const batch of chunksOf([reader, ...others], limits.batch)) {
      const read = caller.call("getLeases", { cluster, names: batch.map(({ name }) => name) });
      for (const [index, each] of batch.entries()) {
        const reading = read.then(({ leases }) => leases[index] as LeaseReading);
        reading.catch(() => {});
        waiters.set(each, reading);
        if (each !== reader) each.wake();
      }
    }
  }
}
