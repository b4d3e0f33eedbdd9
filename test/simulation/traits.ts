/** What a seed has drawn before it runs. A search passes over the seeds that could not show what it is looking for. */
import { Simulation } from "./simulation.ts";

/** Those below, and the name of each step in the seed's workload. */
export function traitsOf(seed: number): Set<string> {
  const { features, history, nodeIds, prefixes, step } = new Simulation(seed);
  const { sessions, storage } = features;
  const traits = {
    "skew in bound": history.isSkewInBound,
    "skew at its bound": history.isSkewInBound && history.clockErrorMs > 0,
    "large fleet": nodeIds.length > 4,
    locks: features.locks,
    partitions: features.partitions,
    sessions,
    rebalance: sessions?.rebalance,
    kept: history.areKept,
    "long grace": sessions && sessions.graceMs >= 1000,
    "short grace": sessions && sessions.graceMs < 1000,
    "mixed prefixes": prefixes.size > 0,
    idleness: sessions?.idleMs,
    storage,
    "no storage": sessions && !storage,
    spills: storage && storage.sizes !== "small",
    timers: storage?.hasTimers,
    serial: storage?.serial,
  };
  return new Set([...Object.entries(traits).flatMap(([name, isDrawn]) => (isDrawn ? name : [])), ...step.names]);
}
