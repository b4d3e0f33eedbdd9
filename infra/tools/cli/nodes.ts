import { Command } from "commander";
import type { NodeInfo, Tenure } from "../../../shared/client/index.ts";
import { hasCode, quote } from "../../../shared/contract/errors.ts";
import { sleep, systemRuntime } from "../../../shared/runtime/runtime.ts";
import { type Survey, troublesOf } from "../operator/health.ts";
import { evict, setCordon } from "../operator/nodes.ts";
import { Surveyor } from "../operator/survey.ts";
import { conditionOf, endingInWords } from "../operator/words.ts";
import { duration, moment, relative } from "./durations.ts";
import { list, table } from "./output.ts";
import { examples, type Session } from "./session.ts";

const WATCH_INTERVAL_MS = 2000;
const DEAD_NODES_LOOKED_AT = 50;

export function nodesCommand(session: Session): Command {
  return new Command("nodes")
    .description("List the cluster's nodes, and say what is wrong.")
    .option("--watch", "keep listing them until interrupted")
    .option(
      "--interval <duration>",
      "the time between listings; implies --watch (default: 2s)",
      duration("100ms", "1h"),
    )
    .addHelpText("after", examples("tenure nodes --cluster edge", "tenure nodes --watch"))
    .action(async (flags: { watch?: true; interval?: number }) => {
      const tenure = session.connect();
      if (flags.watch || flags.interval) await watch(session, tenure, flags.interval ?? WATCH_INTERVAL_MS);
      else await showView(session, await new Surveyor(DEAD_NODES_LOOKED_AT).survey(tenure, session.cluster));
    });
}

export function evictCommand(session: Session): Command {
  return new Command("evict")
    .description("Refuse a node's heartbeats. What it has is free once its deadline passes.")
    .argument("<node-id>")
    .addHelpText("after", examples("tenure evict edge-1"))
    .action(async (nodeId: string) => {
      const { cluster } = session;
      const { node, now } = await evict(session.connect(), { cluster, nodeId }, session.audience);
      const name = `${quote(nodeId)} (epoch ${node.epoch})`;
      await session.show({ node, now }, () => [
        node.state === "fenced" || node.state === "left"
          ? `${name} is dead: ${node.state}.`
          : node.evictedAt === undefined
            ? `Evicted ${quote(nodeId)}. It has already joined again, as epoch ${node.epoch}.`
            : `Evicted ${name}. Its deadline is ${moment(node.expiresAt, now)}.`,
      ]);
    });
}

export function cordonCommand(session: Session): Command {
  return cordoning(session, "cordon", "Have a node keep what it has, and take nothing new.");
}

export function uncordonCommand(session: Session): Command {
  return cordoning(session, "uncordon", "Let a cordoned node take new work again.");
}

function cordoning(session: Session, name: "cordon" | "uncordon", description: string): Command {
  return new Command(name)
    .description(description)
    .argument("<node-id>")
    .addHelpText("after", examples(`tenure ${name} edge-1`))
    .action(async (nodeId: string) => {
      const { cluster, output } = session;
      const { node, now } = await setCordon(
        session.connect(),
        { cluster, nodeId },
        name === "cordon",
        session.audience,
      );
      if (node.cordoned && !node.runs)
        output.note(`tenure: warning: ${quote(nodeId)} cannot be told, so it may still take work for itself`);
      await session.show({ node, now }, () => [`${quote(nodeId)} (epoch ${node.epoch}) is ${conditionOf(node)}.`]);
    });
}

function showView(session: Session, survey: Survey & { viewId: number; now: number }): Promise<void> {
  const { nodes, viewId, now, unknowns } = survey;
  const troubles = troublesOf(survey, now);
  const wrongs = troubles.map(({ nodeId, text, key, cause }) =>
    [nodeId && quote(nodeId), text, key && `${quote(key)}${cause ? ":" : "."}`, cause].filter(Boolean).join(" "),
  );
  const verdict = wrongs.length + unknowns.length > 0 ? ["", ...wrongs, ...unknowns] : [];
  return session.show({ nodes, viewId, now, troubles, unknowns }, () =>
    nodes.length === 0
      ? [`The cluster ${quote(session.cluster)} has no nodes.`, ...verdict]
      : table([
          ["NODE", "STATE", "EPOCH", "JOINED", "HEARTBEAT", "DEADLINE", "LOAD", "LABELS", "URIS"],
          ...nodes.map((node) => [
            node.nodeId,
            conditionOf(node),
            node.epoch,
            ...[node.joinedAt, node.lastHeartbeatAt, node.expiresAt].map((at) => relative(at, now)),
            node.state === "alive" && node.load ? node.load.records : "-",
            list(Object.entries(node.labels ?? {}).map(([name, value]) => `${name}=${value}`)),
            list(node.uris),
          ]),
        ]).concat(endingLines(nodes, now), verdict),
  );
}

function endingLines(nodes: NodeInfo[], now: number): string[] {
  const rows = nodes.flatMap(({ nodeId, history = [] }) =>
    history.map((ending) => {
      const at = ending.at ?? ending.evictedAt;
      return [nodeId, ending.epoch, at === undefined ? "-" : relative(at, now), endingInWords(ending)];
    }),
  );
  return rows.length === 0 ? [] : ["", ...table([["NODE", "EPOCH", "ENDED", "HOW"], ...rows])];
}

/** An outage is when people watch, so it is reported and outlasted. */
async function watch(session: Session, tenure: Tenure, intervalMs: number): Promise<void> {
  const { output } = session;
  const surveyor = new Surveyor(DEAD_NODES_LOOKED_AT);
  while (!output.closed.aborted) {
    try {
      const view = await surveyor.survey(tenure, session.cluster);
      if (!session.wantsJson) await output.nextView();
      await showView(session, view);
    } catch (error) {
      if (!hasCode(error, "UNAVAILABLE")) throw error;
      output.error(error, session.wantsJson);
    }
    await sleep(systemRuntime, intervalMs, output.closed).catch(() => {});
  }
}
