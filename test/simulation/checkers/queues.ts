/** The promises about fair locks. */
import type { Belief, History } from "../history.ts";
import { type Finding, groupBy } from "./outcomes.ts";

const sum = (values: number[]) => values.reduce((total, each) => total + each, 0);

/** Nobody is let in past a ticket that was written before its own, unless there is room for both. */
export function* firstCome({ beliefs, effects }: History): Iterable<Finding> {
  const writes = groupBy(
    effects.filter(({ kind }) => kind === "queue"),
    ({ key }) => key,
  );
  for (const effect of [...writes.values()].flat()) {
    const { before, after, call } = effect;
    const added = after?.tickets?.filter(({ token }) => !before?.tickets?.some((old) => old.token === token)) ?? [];
    if (added.some(({ token }) => token !== after?.revision)) yield [effect, `#${call} wrote a ticket out of order`];
  }
  for (const belief of beliefs) {
    const { key, from, turn, client } = belief;
    if (!turn) continue;
    const tickets = writes.get(key)?.findLast(({ at }) => at <= from)?.after?.tickets ?? [];
    const ahead = tickets.filter(({ token }) => token < turn.ticket);
    if (sum(ahead.map(({ permits }) => permits)) + turn.permits > turn.limit)
      yield [belief, `${client} was let in with ticket ${turn.ticket}, past ${ahead.map(({ token }) => token)}`];
  }
}

/** By the holders' own word, whatever the table says. */
export function* permitsFit({ beliefs, isSkewInBound }: History): Iterable<Finding> {
  const shares = beliefs.filter(({ kind }) => isSkewInBound && kind === "queue");
  for (const group of groupBy(shares, ({ key }) => key).values()) {
    for (const [index, belief] of group.entries()) {
      const held = group.slice(0, index).filter(({ until }) => until > belief.from);
      const permits = sum([...held, belief].map(({ turn }: Belief) => turn?.permits ?? 0));
      if (permits > (belief.turn?.limit ?? 0))
        yield [belief, `${permits} permits were held once ${belief.client} had its own`];
    }
  }
}

/** Only its own release removes a ticket before the deadline that its holder was told. */
export function* ticketsLast({ calls, effects, isSkewInBound }: History): Iterable<Finding> {
  const drops = effects.filter(
    ({ kind, call }) => isSkewInBound && kind === "queue" && calls[call ?? -1]?.operation !== "releaseTicket",
  );
  const told = calls.flatMap((call) =>
    [call.result?.ticket, ...(call.operation === "renewTickets" ? (call.result?.tickets ?? []) : [])].flatMap(
      (ticket) => (ticket ? { ...call, ticket } : []),
    ),
  );
  for (const { id, start, result, ticket } of told) {
    const { name, token, expiresAt } = ticket;
    const has = (tickets: { token: number }[] = []) => tickets.some((ticket) => ticket.token === token);
    const drop = drops.find(({ key, before, after }) => key === name && has(before?.tickets) && !has(after?.tickets));
    if (drop && drop.at < start + expiresAt - result.now - 1)
      yield [drop, `#${drop.call} removed ticket ${token} before what #${id} was told`];
  }
}
