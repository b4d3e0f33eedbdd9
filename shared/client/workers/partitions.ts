/** `node.partitions`, as users see it. */
import { quote, TenureError } from "../../contract/errors.ts";
import { id } from "../../contract/fields.ts";
import { partitionCount } from "../../contract/fleet-fields.ts";
import { limits } from "../../contract/limits.ts";
import { requireArgument, requireFunction } from "../core/arguments.ts";
import { printsAs } from "../core/printing.ts";
import { type Host, Partitioner, type PartitionHooks } from "./partitioner.ts";

/** One node's part in a set of partitions. */
export interface Partitions {
  readonly name: string;
  readonly count: number;
  /** The partitions that are active here at this moment. It costs no request. */
  readonly active: number[];
  /** Deactivates and releases them all. Its peers then share them out. Leaving and closing stop it too. */
  stop(): Promise<void>;
}

export class PartitionRegistry {
  private readonly sets = new Map<string, Partitioner>();
  private readonly stopping = new Set<Promise<unknown[]>>();
  private readonly host: Host;
  private closedBy: unknown;

  constructor(parts: Omit<Host, "advertise">) {
    const advertise = (): void =>
      parts.profile.set({ partitions: [...this.sets.values()].map((set) => set.advertisement) });
    this.host = { ...parts, advertise };
  }

  async register(name: string, count: number, hooks: PartitionHooks): Promise<Partitions> {
    requireArgument("name", id, name);
    requireArgument("count", partitionCount, count);
    requireFunction("activate", hooks?.activate);
    requireFunction("deactivate", hooks.deactivate);
    if (this.closedBy) throw this.closedBy;
    if (this.sets.has(name))
      throw new TenureError("INVALID_INPUT", `name ${quote(name)} is registered on this node already`);
    if (this.sets.size >= limits.partitionSets)
      throw new TenureError("INVALID_INPUT", `name: a node runs ${limits.partitionSets} sets of partitions at most`);
    const set = new Partitioner(this.host, name, count, hooks);
    this.sets.set(name, set);
    await this.agree(set).catch((error: unknown) => this.remove(set).then(() => Promise.reject(error)));
    set.start();
    const stop = async (): Promise<void> => {
      const failures = await this.remove(set);
      for (const error of failures.slice(1)) this.host.context.report(error);
      if (failures.length > 0) throw failures[0];
    };
    const partitions: Partitions = {
      name,
      count,
      get active() {
        return set.active;
      },
      stop,
    };
    return printsAs("Partitions", partitions, ["name", "count", "active"]);
  }

  /** Stops every set, and takes no more. Resolves to what failed. */
  async windUp(why: string): Promise<unknown[]> {
    this.closedBy ??= new TenureError("UNAVAILABLE", why);
    for (const set of this.sets.values()) void this.remove(set);
    return (await Promise.all(this.stopping)).flat();
  }

  /** It says its count before it reads the others', so of two that disagree, one at least sees the other. */
  private async agree({ name, count }: Partitioner): Promise<void> {
    const { membership, profile, roster, advertise } = this.host;
    const options = { signal: membership.stopSignal };
    advertise();
    await profile.publish(options);
    await roster.list(options, false);
    if (this.closedBy) throw this.closedBy;
    for (const { nodeId, runs } of roster.peers()) {
      const theirs = runs?.partitions?.find((set) => set.name === name)?.count ?? count;
      if (theirs !== count)
        throw new TenureError(
          "INVALID_INPUT",
          `count is ${count}, but node ${quote(nodeId)} runs ${quote(name)} with ${theirs}`,
        );
    }
  }

  private remove(set: Partitioner): Promise<unknown[]> {
    if (this.sets.get(set.name) === set) this.sets.delete(set.name);
    this.host.advertise();
    const stopped = set.stop().finally(() => this.stopping.delete(stopped));
    this.stopping.add(stopped);
    return stopped;
  }
}
