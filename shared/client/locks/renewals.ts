/** Every write to a queue is billed by the size of all of it. So a client renews its tickets for one queue together. */
import { setMaxListeners } from "node:events";
import { limits } from "../../contract/limits.ts";
import type { Ticket as Stored } from "../../contract/shapes.ts";
import { allFinished, chunksOf } from "../../runtime/concurrency.ts";
import { Stopwatch } from "../../runtime/countdown.ts";
import type { Context } from "../core/context.ts";
import type { RenewedTerm } from "../terms/renewed-term.ts";
import type { OwnCallOptions } from "../transport/caller.ts";

export interface Renewable {
  readonly id: { cluster: string; name: string; ticketId: string };
  readonly ttlMs: number;
  readonly term: RenewedTerm;
  /** Null if the ticket has run out, or was released. */
  renewed(stored: Stored | null, sinceSent: Stopwatch, now: number): void;
}

interface Group {
  readonly tickets: Set<Renewable>;
  readonly emptied: AbortController;
}

function groupOf({ id, ttlMs }: Renewable): string {
  return JSON.stringify([id.cluster, id.name, ttlMs]);
}

export class Renewals {
  private readonly groups = new Map<string, Group>();

  constructor(private readonly context: Context) {}

  add(ticket: Renewable): void {
    const group = this.groups.get(groupOf(ticket)) ?? { tickets: new Set(), emptied: new AbortController() };
    setMaxListeners(0, group.emptied.signal);
    group.tickets.add(ticket);
    this.groups.set(groupOf(ticket), group);
  }

  delete(ticket: Renewable): void {
    const group = this.groups.get(groupOf(ticket));
    if (!group?.tickets.delete(ticket) || group.tickets.size > 0) return;
    this.groups.delete(groupOf(ticket));
    group.emptied.abort(ticket.term.reason);
  }

  /** The first ticket to fall due renews the others, and puts off their own renewals. */
  async renew(due: Renewable, options: OwnCallOptions): Promise<void> {
    const { caller, runtime } = this.context;
    const { id, ttlMs } = due;
    const group = this.groups.get(groupOf(due));
    if (!group) return;
    for (const { term } of group.tickets) if (term !== due.term) term.wakeIn(ttlMs / 3 + 1);
    const sinceSent = new Stopwatch(runtime);
    const { signal } = group.emptied;
    const renew = async (some: Renewable[]): Promise<void> => {
      const input = { cluster: id.cluster, name: id.name, ticketIds: some.map((each) => each.id.ticketId), ttlMs };
      const { tickets, now } = await caller.ownCall("renewTickets", input, { ...options, signal });
      for (const [at, ticket] of some.entries()) ticket.renewed(tickets[at] ?? null, sinceSent, now);
    };
    await allFinished(chunksOf([...group.tickets], limits.renewedTickets).map(renew));
  }
}
