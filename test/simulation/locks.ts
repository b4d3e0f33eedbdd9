/** What the servers do with fair locks, `leasing()` and `locker()`. */
import { type Leasing, MissedHeartbeatError } from "../../shared/client/index.ts";
import type { Belief, Json } from "./history.ts";
import type { Chance } from "./scheduler.ts";
import type { Server } from "./server.ts";

/** A fair lease that plain callers take too, a semaphore, and a read-write lock. */
export const QUEUES = { lease: "w1", semaphore: "q1", readWriteLock: "q2" };
const LIMIT = 3;
const READERS = 256;
const LEASING = "leasing";

type Form = "fair" | "permit" | "read" | "write";
export const FORMS: Form[] = ["fair", "permit", "read", "write"];

/** Each wait has a label of its own, by which its ticket is found. */
export function queueUp(server: Server, chance: Chance, form: Form, options: Json, holdMs: number) {
  const holder = `${server.nodeId} ${chance.id()}`;
  const onNode = server.node && chance.odds(0.5);
  const leases = (onNode ? server.node : server.tenure) as Server["tenure"];
  const all = { ...options, holder, ...(!onNode && { ttlMs: 1500 }) };
  const work =
    (kind: "lease" | "queue", name: string, permits: number, limit: number) =>
    ({ token, signal }: Json) => {
      const taken = server.stage.history.calls.findLast((call) => call.result?.ticket?.holder === holder);
      server.believe(kind, name, token, signal, { ticket: taken?.result.ticket.token, permits, limit });
      return server.machine.sleep(holdMs);
    };
  if (form === "fair")
    return leases.tryWithLease(QUEUES.lease, { ...all, fair: true }, work("lease", QUEUES.lease, 1, 1));
  if (form === "permit") {
    const permits = chance.pick([1, 1, 2, LIMIT]);
    const semaphore = leases.semaphore(QUEUES.semaphore, { limit: LIMIT });
    return semaphore.tryWithPermit({ ...all, permits }, work("queue", QUEUES.semaphore, permits, LIMIT));
  }
  const lock = leases.readWriteLock(QUEUES.readWriteLock);
  return form === "read"
    ? lock.tryWithRead(all, work("queue", QUEUES.readWriteLock, 1, READERS))
    : lock.tryWithWrite(all, work("queue", QUEUES.readWriteLock, READERS, READERS));
}

export const fairly = (forms: Form[]) => (server: Server, chance: Chance) => {
  const giveUp = new AbortController();
  if (chance.odds(0.15)) server.machine.after(chance.between(1, 40), () => giveUp.abort());
  const options = {
    waitMs: chance.pick([0, 1500, 4000]),
    signal: giveUp.signal,
    maxHoldMs: chance.pick([undefined, 400]),
  };
  return queueUp(server, chance, chance.pick(forms), options, chance.pick([0, 50, 300, 2500]));
};

export function holdBoth(server: Server, chance: Chance) {
  const names = chance.pick([
    ["w1", "w2"],
    ["w2", "w1"],
  ]);
  return server.tenure.tryWithLeases(
    names,
    { holder: server.nodeId, ttlMs: 1000, waitMs: 2000 },
    ({ tokens, signal }) => {
      for (const name of names) server.believe("lease", name, tokens[name] as number, signal);
      return server.machine.sleep(chance.pick([0, 200]));
    },
  );
}

/** It is no override: No overlap must hold all the same. */
export function revoke({ stage: { operator } }: Server, chance: Chance) {
  return operator.tenure.call("revokeLease", { name: chance.pick(Object.values(QUEUES)) });
}

/** A transaction may count on its locks at the moment that `checkLocks` resolves. */
export async function transact(server: Server, chance: Chance) {
  const { scheduler } = server.stage;
  const locker = server.tenure.locker({ lockExpireMs: chance.pick([300, 2000]) });
  const tx = {};
  const tokens = new Map<string, number>();
  const ids = chance.pick([["k1"], ["k2"], ["k1", "k2"]]);
  for (const id of ids) locker.writeLock(id, tx).then(({ token }) => tokens.set(id, token), server.expected);
  try {
    await server.machine.sleep(chance.pick([0, 0, 250]));
    await locker.checkLocks(tx);
    for (const [id, token] of tokens)
      server.hold({ kind: "lease", key: `tenure:lock:"${id}"`, token, until: scheduler.now });
  } finally {
    await locker.deleteLocks(tx);
  }
}

/** An owner that believes what the guide to `leasing()` says that it may. Its cluster is apart from the fleet's. */
export class LeasingOwner {
  private readonly leasing: Leasing;
  private readonly owner: string;
  private readonly held = new Map<string, Belief>();
  private isBusy = false;

  constructor(private readonly server: Server) {
    this.leasing = server.tenure.leasing({ cluster: LEASING });
    this.owner = `${server.nodeId}-owner`;
  }

  /** Several calls in a row, since the faults of a heartbeat show only in an owner that lives on. */
  async step(chance: Chance) {
    if (this.isBusy) return;
    this.isBusy = true;
    for (let calls = 0; calls < 4; calls++) {
      const name = `m${chance.between(1, 6)}`;
      const acquire = () => this.acquire(name, chance.pick([300, 4000]));
      const renew = () => this.renew(chance.pick([300, 1000, 3000]));
      const release = () => this.release(chance.pick([name, ...this.held.keys()]));
      await chance.pick([acquire, acquire, acquire, renew, renew, release])().catch(this.server.expected);
      await this.server.machine.sleep(chance.pick([0, 0, 100]));
    }
    this.isBusy = false;
  }

  private async acquire(name: string, timeoutMs: number) {
    const { scheduler, history } = this.server.stage;
    this.stop(name);
    const until = scheduler.now + timeoutMs - 1;
    if (!(await this.leasing.acquire(name, this.owner, timeoutMs)) || until < scheduler.now) return;
    const isOwn = ({ input, result }: Json) => input.name === name && result?.lease?.holder === this.owner;
    const { token } = (history.calls.findLast(isOwn) as Json).result.lease;
    this.held.set(name, this.server.hold({ kind: "lease", key: name, token, until }));
    this.challenge(name, until);
  }

  private async renew(periodMs: number) {
    const until = this.server.stage.scheduler.now + periodMs - 1;
    try {
      await this.leasing.renewAllLeases(periodMs, this.owner);
      for (const belief of this.held.values()) {
        if (belief.until < until) this.challenge(belief.key, until);
        belief.until = Math.max(belief.until, until);
      }
    } catch (error) {
      if (error instanceof MissedHeartbeatError) for (const name of [...this.held.keys()]) this.stop(name);
      throw error;
    }
  }

  /** A rival asks for the lease just before the owner's count runs out, which is when a short term would show. */
  private challenge(name: string, until: number) {
    const { scheduler, operator } = this.server.stage;
    const ask = () => operator.tenure.call("acquireLease", { cluster: LEASING, name, holder: "rival", ttlMs: 1 });
    operator.machine.after(until - 100 - scheduler.now, () => ask().catch(operator.expected));
  }

  private release(name: string) {
    this.stop(name);
    return this.leasing.release(name, this.owner);
  }

  private stop(name: string) {
    const belief = this.held.get(name);
    if (belief) this.server.disbelieve(belief);
    this.held.delete(name);
  }
}
