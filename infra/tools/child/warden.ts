/**
 * The command's parent: a process in a session of its own, which stops the command by a deadline, or when the
 * subcommand that started it has gone. It needs neither the network nor that subcommand, so the command outlives neither its lease nor its node.
 */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { Stopwatch } from "../../../shared/runtime/countdown.ts";
import { sleep, systemRuntime } from "../../../shared/runtime/runtime.ts";
import { signalGroup, stopGroup } from "./group.ts";
import { passingOn } from "./inheritance.ts";
import {
  type Ending,
  exitCodeOfSignal,
  type Instant,
  msUntil,
  type News,
  type Order,
  PASSED_SIGNALS,
  type Start,
} from "./protocol.ts";

/** Timers stand still while the machine is suspended, so the deadline is looked at rather than waited for. */
const LOOK_MS = 100;

export function serveAsWarden(): void {
  // A service manager signals every process of a unit. This one must outlast the command.
  for (const signal of PASSED_SIGNALS) process.on(signal, () => {});
  let watch: Watch | undefined;
  process.on("disconnect", () => watch?.windUp());
  process.on("message", (order: Order) => {
    if (order.type !== "start") return watch?.obey(order);
    watch = new Watch(order.deadline, order.graceMs);
    void watch.over(order).then((ending) => tell({ type: "ended", ending }));
  });
  tell({ type: "ready" });
}

/** With a callback, a closed channel is no crash. */
function tell(news: News): void {
  process.send?.(news, undefined, undefined, () => {});
}

class Watch {
  private pid: number | undefined;
  private isLost = false;
  private readonly ending = new AbortController();

  constructor(
    private deadline: Instant,
    private readonly graceMs: number,
  ) {}

  obey(order: Exclude<Order, { type: "start" }>): void {
    if (order.type === "extend") this.deadline = order.deadline;
    else if (order.type !== "signal") {
      this.isLost ||= order.type === "lost";
      this.windUp();
    } else if (this.pid !== undefined) signalGroup(this.pid, order.signal);
  }

  windUp(): void {
    this.ending.abort();
  }

  async over({ command: [file = "", ...args], env, descriptors, killsLeftovers }: Start): Promise<Ending> {
    if (this.leftMs <= this.graceMs) return { wasLost: true, isClear: true };
    let status: number | undefined;
    let endedBy: NodeJS.Signals | undefined;
    try {
      const child = spawn(file, args, { env, stdio: passingOn(descriptors), detached: true });
      if (child.pid === undefined) throw (await once(child, "error"))[0];
      this.pid = child.pid;
      child.once("exit", (code, signal) => {
        status = code ?? exitCodeOfSignal(signal as NodeJS.Signals);
        endedBy = signal ?? undefined;
        this.windUp();
      });
      child.unref();
    } catch (error) {
      return { errno: (error as NodeJS.ErrnoException).code ?? "UNKNOWN", wasLost: false, isClear: true };
    }
    tell({ type: "started", pid: this.pid });

    const { signal } = this.ending;
    while (!signal.aborted && this.leftMs > this.graceMs)
      await sleep(systemRuntime, Math.min(LOOK_MS, this.leftMs - this.graceMs), signal).catch(() => {});
    const wasLost = status === undefined || this.leftMs <= 0;
    // Even after a clean exit, whatever the command left running must not outlive the lease.
    const stopping = new Stopwatch(systemRuntime);
    const isClear = await stopGroup(this.pid, () =>
      killsLeftovers && status !== undefined ? 0 : Math.min(this.leftMs, this.graceMs - stopping.elapsedMs),
    );
    this.pid = undefined;
    return { status, signal: endedBy, wasLost, isClear };
  }

  private get leftMs(): number {
    return this.isLost ? 0 : msUntil(this.deadline);
  }
}
