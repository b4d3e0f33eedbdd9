import * as z from "zod/mini";
import { key } from "../../contract/fields.ts";
import { limits } from "../../contract/limits.ts";
import { Countdown } from "../../runtime/countdown.ts";
import type { Clock } from "../../runtime/runtime.ts";
import { requireArgument } from "../core/arguments.ts";
import type { HeldLeases } from "./leases.ts";
import { requireLeaseName } from "./names.ts";
import type { Tried, Wanted } from "./options.ts";

/** The work to do under several leases. `signal` aborts when any of them is lost. */
export type LeasesCallback<T> = (held: { tokens: Record<string, number>; signal: AbortSignal }) => T | Promise<T>;

const error = `must be an array of 1 to ${limits.batch} names`;
const someNames = z.array(key, { error }).check(z.minLength(1, { error }), z.maxLength(limits.batch, { error }));

/** Everyone takes them in one order, so no two callers can each wait for what the other has. */
export function runWithAll<T>(
  leases: HeldLeases,
  clock: Clock,
  given: readonly string[],
  options: Wanted,
  callback: LeasesCallback<T>,
): Promise<Tried<T>> {
  const names = [...new Set(requireArgument("names", someNames, given).map(requireLeaseName))];
  names.sort((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b)));
  const patience = Countdown.start(clock, options.waitMs ?? 0);
  let hasRun = false;

  async function takeRest(tokens: [string, number][], outer: AbortSignal | undefined): Promise<Tried<T>> {
    const name = names[tokens.length] as string;
    const isLast = tokens.length === names.length - 1;
    const each: Wanted = {
      ...options,
      signal: outer,
      waitMs: Math.max(0, patience.remainingMs),
      // The time counts from when all are held, and the end of the last one's use ends the others'.
      maxHoldMs: isLast ? options.maxHoldMs : undefined,
      wasUsed: () => hasRun,
    };
    const tried = await leases.runWith(name, each, async ({ token, signal }): Promise<Tried<T>> => {
      const held: typeof tokens = [...tokens, [name, token]];
      if (!isLast) return takeRest(held, signal);
      hasRun = true;
      return { acquired: true, value: await callback({ tokens: Object.fromEntries(held), signal }) };
    });
    return tried.acquired ? tried.value : tried;
  }
  return takeRest([], options.signal);
}
