/** Gives this node's records to its peers, at a pace that the service can bear. A session is saved first. */
import { hasCode, isOutage, quote, TenureError, willPass, wireErrorOf } from "../../contract/errors.ts";
import type { Result, ValidInput } from "../../contract/operations.ts";
import { canTake, type Thing } from "../../contract/placement.ts";
import type { NodeInfo, OwnershipRecord, TransferReason } from "../../contract/shapes.ts";
import { Countdown, Stopwatch } from "../../runtime/countdown.ts";
import { retrying } from "../../runtime/watcher.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Peers } from "../cluster/peers.ts";
import type { Context } from "../core/context.ts";
import type { Calls } from "../core/paging.ts";
import type { HeldRecord } from "../holds/held-record.ts";
import type { Holds } from "../holds/holds.ts";
import { type HandOverMessage, publishHandOver } from "../transport/diagnostics.ts";
import { Pacer } from "./pacer.ts";
import { type Runner, runnerOf, type WayOut } from "./runner.ts";
import { Transfers } from "./transfers.ts";

export const DEFAULT_GRACE_MS = 10_000;
/** How long a node that is leaving sends work after a record that it has transferred, with no call. */
const FORWARDING_MS = 5000;
const RECEIVERS_TRIED = 3;

/** How a node that is leaving disposes of its records, and what has become of them so far. */
export interface Leaving {
  /** False leaves each record to be adopted. */
  readonly transfers: boolean;
  beforeTransfer?(hold: HeldRecord): unknown;
  /** Resolves once its peers can know that it is leaving, and so will not hand anything back. */
  readonly announced: Promise<void>;
  readonly transferred: Set<string>;
  readonly remaining: Set<string>;
  readonly unsaved: Set<string>;
}

type Move = Omit<HandOverMessage, "node" | "durationMs">;
type Transferred = Result<"transferRecords">["results"];

export class HandOvers {
  /** Set while the node is giving up everything. */
  leaving: Leaving | undefined;
  private readonly transfers: Transfers;
  private readonly pacer: Pacer;
  private readonly sent = new Map<string, { record: OwnershipRecord; life: Countdown }>();
  private readonly moves = new Map<string, Promise<unknown>>();

  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
    private readonly holds: Holds,
    writes: Calls,
    private readonly runners: readonly Runner[],
    private readonly peers: Peers,
  ) {
    this.pacer = new Pacer(context.runtime);
    this.transfers = new Transfers(membership, writes);
    membership.onNews(({ asked }) => {
      for (const { primaryKeys, toNodeId } of this.leaving ? [] : asked)
        this.doAsAsked(primaryKeys, toNodeId).catch(context.report);
    });
  }

  /** Resolves when the key's move is over, if one is under way. No session may start on the key meanwhile. */
  moveOf(key: string): Promise<unknown> | undefined {
    return this.moves.get(key);
  }

  /** Where a record went, if it was transferred a moment ago in a drain. It cannot come back, so this leads no work in a circle. */
  whereSent(key: string): OwnershipRecord | undefined {
    const sent = this.sent.get(key);
    return sent && sent.life.remainingMs > 0 ? sent.record : undefined;
  }

  /** Resolves to the receiver's ID. If the save fails, the session stays. */
  async handOver(key: string, toNodeId?: string, reason: TransferReason = "moved"): Promise<string> {
    if (toNodeId === this.membership.node.nodeId)
      throw new TenureError("INVALID_INPUT", "toNodeId must be another node's");
    const receiver = await this.peers.receiverOf(this.thingOf(key), toNodeId);
    if (!receiver) throw new TenureError("UNAVAILABLE", `no live node can take ${quote(key)}`);
    await this.handOverTo(key, receiver, reason);
    return receiver.nodeId;
  }

  /** For a receiver that has just been read. */
  async handOverTo(key: string, receiver: NodeInfo, reason: TransferReason): Promise<OwnershipRecord | undefined> {
    if (!canTake(receiver, this.thingOf(key)))
      throw new TenureError(
        "UNAVAILABLE",
        `node ${quote(receiver.nodeId)} does not run sessions such as ${quote(key)}`,
      );
    const move: Move = { key, reason };
    return this.move(move, { kind: "move", letGo: () => this.send(move, receiver.nodeId) });
  }

  /** The node's own `transferRecords`, for keys that are sessions here. */
  async transfer({ primaryKeys, toNodeId, reason = "moved" }: ValidInput<"transferRecords">): Promise<Transferred> {
    const receiver = await this.peers.requireLive(toNodeId);
    const stayed = (error: unknown): TenureError =>
      error instanceof TenureError ? error : new TenureError("UNAVAILABLE", (error as Error).message);
    const results = primaryKeys.map((primaryKey) =>
      this.handOverTo(primaryKey, receiver, reason).then(
        (record) => ({ primaryKey, record }),
        (error: unknown) => ({ primaryKey, error: wireErrorOf(stayed(error)) }),
      ),
    );
    return Promise.all(results);
  }

  /** For a node that is leaving: the record goes whether or not it could be saved. */
  giveUp(key: string, leaving: Leaving, isKept?: boolean): Promise<void> {
    const move: Move = { key, reason: "drained" };
    const thing = this.thingOf(key, isKept);
    const onUnsaved = (error: unknown): void => {
      leaving.unsaved.add(key);
      this.context.report(error);
    };
    const letGo = async (): Promise<void> => {
      // An eviction's drain can outlast its epoch, and must leave the next one's records alone.
      if (this.leaving !== leaving) return;
      try {
        if (leaving.beforeTransfer) await this.beforeTransfer(key, leaving).catch(onUnsaved);
        await this.sendToAnyPeer(move, thing, leaving);
      } finally {
        this.holds.get(key)?.end();
      }
    };
    return this.move(move, { kind: "move", onUnsaved, letGo });
  }

  private thingOf(key: string, isKept: boolean | undefined = this.holds.get(key)?.handle.record.kept): Thing {
    return { kind: isKept || runnerOf(this.runners, key) ? "session" : "record", key };
  }

  private async doAsAsked(primaryKeys: readonly string[], toNodeId: string): Promise<void> {
    if (primaryKeys.length === 0 || toNodeId === this.membership.node.nodeId) return;
    const receiver = await this.peers.requireLive(toNodeId);
    const unlessGone = (error: unknown): unknown =>
      hasCode(error, "NOT_OWNER", "RECORD_NOT_FOUND") || this.context.report(error);
    for (const key of primaryKeys) this.handOverTo(key, receiver, "moved").catch(unlessGone);
  }

  private async move<T>(move: Move, exit: WayOut<T>): Promise<T> {
    const { key } = move;
    const slot = await this.pacer.enter();
    const before = this.moves.get(key);
    if (before) slot.exit();
    const moved = Promise.resolve(before).then(async () => {
      const age = new Stopwatch(this.context.runtime);
      const session = runnerOf(this.runners, key)?.get(key);
      // A record that nothing is using makes nobody wait, so any number of those can go at once.
      if (!session && !this.holds.get(key)) slot.exit();
      try {
        return await (session ? session.leave(exit) : exit.letGo());
      } catch (error) {
        move.error = error;
        throw error;
      } finally {
        slot.finish();
        publishHandOver(() => ({ ...move, node: this.membership.node, durationMs: age.elapsedMs }));
      }
    });
    const over: Promise<unknown> = Promise.allSettled([moved]).then(
      () => this.moves.get(key) === over && this.moves.delete(key),
    );
    this.moves.set(key, over);
    return moved;
  }

  private async send(move: Move, toNodeId: string): Promise<OwnershipRecord | undefined> {
    // A write of this key's that hangs must not hold up the others in its batch.
    await this.holds.turns.for(move.key).run(async () => {});
    const record = await this.transfers.send(move.key, toNodeId, move.reason);
    move.toNodeId = toNodeId;
    return record;
  }

  private beforeTransfer(key: string, leaving: Leaving): Promise<void> {
    const { runtime, caller } = this.context;
    const attempt = async (): Promise<unknown> => {
      const hold = this.holds.get(key);
      return hold && leaving.beforeTransfer?.(hold.handle);
    };
    const deadline = Countdown.start(runtime, DEFAULT_GRACE_MS);
    return retrying(runtime, deadline, attempt, (error) => isOutage(error) && caller.isOpen);
  }

  private async sendToAnyPeer(move: Move, thing: Thing, leaving: Leaving): Promise<void> {
    const { membership, peers } = this;
    const { key } = move;
    if (!leaving.transferred.has(key)) leaving.remaining.add(key);
    if (leaving.transfers) await leaving.announced;
    for (
      let tries = 0;
      leaving.transfers && tries < RECEIVERS_TRIED && membership.isCurrent(membership.node);
      tries++
    ) {
      const peer = await peers.next(thing);
      if (!peer) return;
      try {
        const record = await this.send(move, peer.nodeId);
        if (record && this.runners.length > 0) this.remember(record);
        leaving.transferred.add(key);
        return void leaving.remaining.delete(key);
      } catch (error) {
        if (hasCode(error, "NOT_OWNER", "RECORD_NOT_FOUND")) return void leaving.remaining.delete(key);
        if (!willPass(error)) throw error;
        peers.forget();
      }
    }
  }

  private remember(record: OwnershipRecord): void {
    for (const [key, { life }] of this.sent) if (life.remainingMs > 0 || !this.sent.delete(key)) break;
    this.sent.set(record.primaryKey, { record, life: Countdown.start(this.context.runtime, FORWARDING_MS) });
  }
}
