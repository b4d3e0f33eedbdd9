/** `withLease` and its kin, as the client and a node both offer them. */
import * as z from "zod/mini";
import { quote, TenureError } from "../../contract/errors.ts";
import { limits } from "../../contract/limits.ts";
import { parseFields } from "../../contract/parse.ts";
import { permits } from "../../contract/ticket-operations.ts";
import type { Clock } from "../../runtime/runtime.ts";
import { requireFunction, waitMs } from "../core/arguments.ts";
import { printsAs } from "../core/printing.ts";
import type { NotAcquired } from "./acquire.ts";
import type { HeldLease } from "./held-lease.ts";
import type { HeldLeases } from "./leases.ts";
import { requireLeaseName } from "./names.ts";
import {
  type LeaseCallback,
  type LeaseOptions,
  type nodeLeaseFields,
  parseOptions,
  type Tried,
  type WaitOption,
  type Wanted,
} from "./options.ts";
import { type LeasesCallback, runWithAll } from "./several.ts";

/** For a semaphore. */
export interface PermitOption {
  /** How many to take at once. Default: 1. */
  permits?: number;
}

/** Lets holders in, in order of arrival, while their permits fit a limit. */
export interface Semaphore<Options = LeaseOptions> {
  readonly name: string;
  readonly limit: number;
  /** Waits for the permits, keeps them while the callback runs, and releases them. */
  withPermit<T>(options: Options & PermitOption, callback: LeaseCallback<T>): Promise<T>;
  /** Like `withPermit`, but it gives up after `waitMs`. */
  tryWithPermit<T>(options: Options & PermitOption & WaitOption, callback: LeaseCallback<T>): Promise<Tried<T>>;
}

/** Many readers or one writer, in order of arrival, so that neither starves. */
export interface ReadWriteLock<Options = LeaseOptions> {
  readonly name: string;
  withRead<T>(options: Options, callback: LeaseCallback<T>): Promise<T>;
  withWrite<T>(options: Options, callback: LeaseCallback<T>): Promise<T>;
  tryWithRead<T>(options: Options & WaitOption, callback: LeaseCallback<T>): Promise<Tried<T>>;
  tryWithWrite<T>(options: Options & WaitOption, callback: LeaseCallback<T>): Promise<Tried<T>>;
}

/** On the client, each lease renews its own term. On a node, one heartbeat keeps them all. */
export interface LeaseMethods<Options> {
  /**
   * Waits for the lease, keeps it while the callback runs, and releases it. Rejects with `LEASE_LOST` if it was lost.
   *
   * @example
   * const report = await tenure.withLease("nightly-report", {}, ({ token, signal }) => buildReport(token, signal));
   */
  withLease<T>(name: string, options: Options, callback: LeaseCallback<T>): Promise<T>;
  /** Like `withLease`, but it gives up after `waitMs`, and then says who holds the lease. */
  tryWithLease<T>(name: string, options: Options & WaitOption, callback: LeaseCallback<T>): Promise<Tried<T>>;
  /** For a lease that fits no callback. It is kept until you release it. */
  takeLease(name: string, options?: Options & WaitOption): Promise<HeldLease | NotAcquired>;
  /**
   * Like `withLease`, for all of up to 100 leases or none. It cannot deadlock, in whatever order callers name them.
   *
   * @example
   * await tenure.withLeases([from, to], {}, ({ tokens, signal }) => transfer(from, to, tokens, signal));
   */
  withLeases<T>(names: readonly string[], options: Options, callback: LeasesCallback<T>): Promise<T>;
  /** Like `withLeases`, but it gives up after `waitMs` for them all, and then holds none. */
  tryWithLeases<T>(
    names: readonly string[],
    options: Options & WaitOption,
    callback: LeasesCallback<T>,
  ): Promise<Tried<T>>;
  /**
   * Caps how much runs at once, across all processes. It sends nothing until it is used.
   *
   * @example
   * await tenure.semaphore("exports", { limit: 3 }).withPermit({}, ({ signal }) => runExport(signal));
   */
  semaphore(name: string, options: { limit: number }): Semaphore<Options>;
  /** It sends nothing until it is used. */
  readWriteLock(name: string): ReadWriteLock<Options>;
}

type Run<Callback> = (options: ReturnType<typeof parseOptions>, callback: Callback) => Promise<Tried<unknown>>;

const semaphoreOptions = z.object({ limit: permits });

function schemasOf(fields: z.core.$ZodShape): { waiting: z.ZodMiniObject; trying: z.ZodMiniObject } {
  return { waiting: z.object(fields), trying: z.object({ ...fields, waitMs: z.optional(waitMs) }) };
}

/** A method that waits until it is granted, and its `try` form. */
function bothForms<Callback>(method: string, schemas: ReturnType<typeof schemasOf>, run: Run<Callback>) {
  return {
    async waiting<T>(given: unknown, callback: Callback): Promise<T> {
      requireFunction("callback", callback);
      const options = { ...parseOptions(`with${method}`, schemas.waiting, given), waitMs: Number.POSITIVE_INFINITY };
      return ((await run(options, callback)) as { value: T }).value;
    },
    async trying<T>(given: unknown, callback: Callback): Promise<Tried<T>> {
      requireFunction("callback", callback);
      return (await run(parseOptions(`tryWith${method}`, schemas.trying, given), callback)) as Tried<T>;
    },
  };
}

export function leaseMethods(
  leases: HeldLeases,
  clock: Clock,
  fields: typeof nodeLeaseFields,
): LeaseMethods<LeaseOptions> {
  const plain = schemasOf(fields);
  const counted = schemasOf({ ...fields, permits: z.optional(permits) });
  const one = (
    method: string,
    name: string,
    share?: Wanted["share"],
  ): ReturnType<typeof bothForms<LeaseCallback<unknown>>> =>
    bothForms(method, plain, (options, callback) => leases.runWith(name, { ...options, share }, callback));
  const all = (names: readonly string[]): ReturnType<typeof bothForms<LeasesCallback<unknown>>> =>
    bothForms("Leases", plain, (options, callback) => runWithAll(leases, clock, names, options, callback));

  return {
    withLease: (name, options, callback) => one("Lease", name).waiting(options, callback),
    tryWithLease: (name, options, callback) => one("Lease", name).trying(options, callback),
    takeLease: async (name, given) => leases.take(name, parseOptions("takeLease", plain.trying, given)),
    withLeases: (names, options, callback) => all(names).waiting(options, callback),
    tryWithLeases: (names, options, callback) => all(names).trying(options, callback),
    semaphore(name, given) {
      requireLeaseName(name);
      const { limit } = parseFields("semaphore", semaphoreOptions, given ?? {});
      const forms = bothForms<LeaseCallback<unknown>>("Permit", counted, ({ permits: given, ...options }, callback) => {
        const permits = given ?? 1;
        if (given === undefined && limit > limits.tickets)
          throw new TenureError(
            "INVALID_INPUT",
            `limit is ${limit}, but a semaphore has ${limits.tickets} holders at most; lower it, or say how many permits each takes`,
          );
        if (permits > limit)
          throw new TenureError("INVALID_INPUT", `permits is ${permits}, and the limit of ${quote(name)} is ${limit}`);
        return leases.runWith(name, { ...options, share: { kind: "semaphore", limit, permits } }, callback);
      });
      const semaphore: Semaphore = { name, limit, withPermit: forms.waiting, tryWithPermit: forms.trying };
      return printsAs("Semaphore", semaphore, ["name", "limit"]);
    },
    readWriteLock(name) {
      requireLeaseName(name);
      const read = one("Read", name, { kind: "readWriteLock" });
      const write = one("Write", name, { kind: "readWriteLock", write: true });
      const lock: ReadWriteLock = {
        name,
        withRead: read.waiting,
        withWrite: write.waiting,
        tryWithRead: read.trying,
        tryWithWrite: write.trying,
      };
      return printsAs("ReadWriteLock", lock, ["name"]);
    },
  };
}
