/** Clean hand-over: new work waits, work in flight finishes, the session is saved, and only then does the owner change. */
import { hasCode, isOutage, quote, TenureError, willPass } from "../../contract/errors.ts";
import type { OwnershipRecord, TransferReason } from "../../contract/shapes.ts";
import { allFinished } from "../../runtime/concurrency.ts";
import { Countdown, Stopwatch } from "../../runtime/countdown.ts";
import { backingOff, Watcher } from "../../runtime/watcher.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Peers } from "../cluster/peers.ts";
import type { Context } from "../core/context.ts";
import type { HeldRecord } from "../holds/held-record.ts";
import type { HoldRegistry } from "../holds/holds.ts";
import type { OwnWrites } from "../holds/own-writes.ts";
import type { Runner } from "../sessions/runner.ts";
import { type HandOverMessage, publishHandOver } from "../transport/diagnostics.ts";
import { Pacer, type Place } from "./pacer.ts";
import { Transfers } from "./transfers.ts";

export const DEFAULT_GRACE_MS = 10_000;
/** How long a node that is leaving sends work after a record that it has transferred, with no call. */
const TRAIL_MS = 5000;
const RECEIVERS_TRIED = 3;

/** How a node that is leaving disposes of each record. */
export interface Parting {
  /** False leaves the record to be adopted. */
  transfers: boolean;
  beforeTransfer?(hold: HeldRecord): unknown;
}

/** "gone" if it was not this node's any more. */
export type Parted = "transferred" | "gone" | "remaining";

type Move = Omit<HandOverMessage, "node" | "durationMs">;

export class Mover {
  private readonly transfers: Transfers;
  private readonly pacer: Pacer;
  private readonly trails = new Map<string, { record: OwnershipRecord; life: Countdown }>();
  private readonly moves = new Map<string, Promise<unknown>>();

  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
    private readonly holds: HoldRegistry,
    writes: OwnWrites,
    private readonly runners: readonly Runner[],
    readonly peers: Peers,
  ) {
    this.pacer = new Pacer(context.runtime);
    this.transfers = new Transfers(membership, writes);
  }

  /** Resolves when the key's move is over, if one is under way. No session may start on the key meanwhile. */
  moveOf(key: string): Promise<unknown> | undefined {
    return this.moves.get(key);
  }

  /** Where a record went, if it was transferred a moment ago in a drain. It cannot come back, so this leads no work in a circle. */
  trailOf(key: string): OwnershipRecord | undefined {
    const trail = this.trails.get(key);
    return trail && trail.life.remainingMs > 0 ? trail.record : undefined;
  }

  /** Resolves to the receiver's ID. If the save fails, the session stays. */
  async handOver(key: string, toNodeId?: string): Promise<string> {
    if (toNodeId === this.membership.node.nodeId)
      throw new TenureError("INVALID_INPUT", "toNodeId must be another node's");
    if (toNodeId === undefined) this.peers.forget();
    else await this.requireReceiver(toNodeId);
    const receiver = toNodeId ?? (await this.peers.next(key))?.nodeId;
    if (receiver === undefined) throw new TenureError("UNAVAILABLE", `no live node can take ${quote(key)}`);
    await this.handOverTo(key, receiver);
    return receiver;
  }

  async requireReceiver(toNodeId: string): Promise<void> {
    if (!(await this.peers.isLive(toNodeId)))
      throw new TenureError("NODE_FENCED", `toNodeId ${quote(toNodeId)} is not a live node of the cluster`);
  }

  /** For a receiver that has just been seen to be alive. */
  async handOverTo(key: string, toNodeId: string, reason: TransferReason = "moved"): Promise<void> {
    await this.move({ key, reason }, undefined, (move) => this.send(move, toNodeId));
  }

  /** For a node that is leaving: the record goes whether or not it could be saved. */
  part(key: string, parting: Parting): Promise<Parted> {
    return this.move({ key, reason: "drained" }, parting, async (move) => {
      try {
        return parting.transfers ? await this.transferToAnyPeer(move) : "remaining";
      } finally {
        this.holds.get(key)?.end();
      }
    });
  }

  private async move<T>(move: Move, parting: Parting | undefined, transfer: (move: Move) => Promise<T>): Promise<T> {
    const { key } = move;
    const place = await this.pacer.enter();
    const before = this.moves.get(key);
    if (before) place.exit();
    const moved = Promise.resolve(before).then(() => this.saveAnd(move, parting, place, transfer));
    const over: Promise<unknown> = Promise.allSettled([moved]).then(
      () => this.moves.get(key) === over && this.moves.delete(key),
    );
    this.moves.set(key, over);
    return moved;
  }

  private async saveAnd<T>(
    move: Move,
    parting: Parting | undefined,
    place: Place,
    transfer: (move: Move) => Promise<T>,
  ): Promise<T> {
    const { key } = move;
    const { report, runtime } = this.context;
    const age = new Stopwatch(runtime);
    const sessions = this.runners.flatMap((runner) => runner.movable(key) ?? []);
    // A record that nothing is using makes nobody wait, so any number of those can go at once.
    if (sessions.length === 0 && !this.holds.get(key)) place.exit();
    try {
      const saved = allFinished(sessions.map((session) => session.closeAndSave(parting !== undefined)));
      await (parting ? saved.catch(report) : saved);
      if (parting?.beforeTransfer) await this.lastChance(key, parting).catch(report);
      // A write of this key's that hangs must not hold up the others in its batch.
      await this.holds.turns.for(key).run(async () => {});
      return await transfer(move);
    } catch (error) {
      move.error = error;
      throw error;
    } finally {
      place.finish();
      for (const session of sessions) session.reopen();
      publishHandOver(() => ({ ...move, node: this.membership.node, durationMs: age.elapsedMs }));
    }
  }

  private async send(move: Move, toNodeId: string): Promise<OwnershipRecord | undefined> {
    const record = await this.transfers.send(move.key, toNodeId, move.reason);
    move.toNodeId = toNodeId;
    return record;
  }

  private leaveTrail(record: OwnershipRecord): void {
    for (const [key, { life }] of this.trails) if (life.remainingMs > 0 || !this.trails.delete(key)) break;
    this.trails.set(record.primaryKey, { record, life: Countdown.start(this.context.runtime, TRAIL_MS) });
  }

  private async lastChance(key: string, parting: Parting): Promise<void> {
    const { runtime } = this.context;
    const deadline = Countdown.start(runtime, DEFAULT_GRACE_MS);
    await new Watcher(runtime, { ...backingOff(1000), deadline }).until(async () => {
      try {
        const hold = this.holds.get(key);
        if (hold) await parting.beforeTransfer?.(hold.face);
        return true;
      } catch (error) {
        if (!isOutage(error) || deadline.remainingMs <= 0 || !this.context.caller.isOpen) throw error;
      }
    });
  }

  private async transferToAnyPeer(move: Move): Promise<Parted> {
    for (let tries = 0; tries < RECEIVERS_TRIED && this.membership.isCurrent(this.membership.node); tries++) {
      const peer = await this.peers.next(move.key);
      if (!peer) break;
      try {
        const record = await this.send(move, peer.nodeId);
        if (record && this.runners.length > 0) this.leaveTrail(record);
        return "transferred";
      } catch (error) {
        if (hasCode(error, "NOT_OWNER", "RECORD_NOT_FOUND")) return "gone";
        if (!willPass(error)) throw error;
        this.peers.forget();
      }
    }
    return "remaining";
  }
}
