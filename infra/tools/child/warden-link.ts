import { type ChildProcess, fork, type IOType } from "node:child_process";
import { once } from "node:events";
import { abortable } from "../../../shared/runtime/signals.ts";
import { Failure } from "../operator/failure.ts";
import { stopGroup } from "./group.ts";
import { passingOn } from "./inheritance.ts";
import { type Ending, type News, type Order, type Start, WARDEN_ARGUMENT } from "./protocol.ts";

/** A subcommand's end of the warden. Each stops the command if the other dies. */
export class WardenLink {
  readonly ready: Promise<unknown>;
  private readonly child: ChildProcess;
  private readonly death = new AbortController();
  private onEnded: ((ending: Ending) => void) | undefined;

  constructor(private readonly descriptors: number[]) {
    const stdio: (IOType | "ipc" | number)[] = passingOn(descriptors);
    // In the first gap, since Node keeps a descriptor from the warden's own children only if no gap comes before it.
    stdio[[...stdio, "ignore"].indexOf("ignore")] = "ipc";
    this.child = fork(process.argv[1] as string, [WARDEN_ARGUMENT], { detached: true, stdio });
    let pid: number | undefined;
    this.child.on("error", (error) => this.death.abort(error));
    this.child.on("message", (news: News) => {
      pid = news.type === "started" ? news.pid : undefined;
      if (news.type === "ended") this.onEnded?.(news.ending);
    });
    this.child.on("disconnect", async () => {
      if (pid !== undefined) await stopGroup(pid, () => 0);
      this.death.abort(
        new Failure("INTERNAL", "the process that watches the command has died, so the command was killed"),
      );
    });
    this.ready = abortable(once(this.child, "message"), this.death.signal);
    this.ready.catch(() => {});
  }

  /** Resolves when the command has ended. */
  run(start: Omit<Start, "type" | "descriptors">): Promise<Ending> {
    const ended = new Promise<Ending>((resolve) => {
      this.onEnded = resolve;
    });
    this.send({ type: "start", descriptors: this.descriptors, ...start });
    return abortable(ended, this.death.signal);
  }

  /** A failure to send means that the warden has died, which `run` reports. */
  send(order: Order): void {
    this.child.send(order, () => {});
  }

  dismiss(): void {
    if (this.child.connected) this.child.disconnect();
  }
}
