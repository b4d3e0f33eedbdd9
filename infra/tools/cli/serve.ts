import { isIPv6 } from "node:net";
import { hostname, networkInterfaces } from "node:os";
import { Command, InvalidArgumentError } from "commander";
import { DEFAULT_GRACE_MS } from "../../../shared/client/handover/hand-overs.ts";
import { id, prefix } from "../../../shared/contract/fields.ts";
import { number, text } from "../../local/flags.ts";
import { optionRules } from "../../local/options.ts";
import { stopSignal } from "../../loopback/stopping.ts";
import { Child, requireRunnable, warningsOf } from "../child/child.ts";
import { PASSED_SIGNALS, STOP_SIGNALS } from "../child/protocol.ts";
import { Failure } from "../operator/failure.ts";
import { LOOPBACK } from "../serve/application.ts";
import { type KeyPattern, keyPattern } from "../serve/keys.ts";
import { Service } from "../serve/service.ts";
import { duration } from "./durations.ts";
import { describe } from "./output.ts";
import { examples, type Session } from "./session.ts";

interface Flags {
  key: KeyPattern[];
  port: number;
  host: string;
  advertise?: (port: number) => string;
  nodeId?: string;
  label?: Record<string, string>;
  heartbeatTimeout?: number;
  hooks?: string;
  health?: string;
  startTimeout?: number;
  allowExposed?: true;
  prefix?: string;
  serial?: true;
  idle?: number;
  ttl?: number;
  rebalance?: true;
  grace?: number;
  outageGrace?: number;
  wait?: number;
}

function keys(pattern: string, earlier: KeyPattern[] = []): KeyPattern[] {
  try {
    return [...earlier, keyPattern(pattern)];
  } catch (error) {
    throw new InvalidArgumentError((error as Error).message);
  }
}

function path(given: string): string {
  const whole = `/${given.trim().replace(/^\//, "")}`;
  if (/^[!-~]+$/.test(whole) && !whole.includes("://")) return whole;
  throw new InvalidArgumentError("It must be a path such as /health, with no spaces.");
}

function hooksPath(given: string): string {
  const whole = path(given).replace(/\/+$/, "");
  if (/^(\/(?!\.\.?(\/|$))[\w.~-]+)+$/.test(whole)) return whole;
  throw new InvalidArgumentError("It must be a plain path below the root, such as /hooks.");
}

function labels(given: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, value = ""] = /^([^=]+)=(.*)$/s.exec(given) ?? [];
  if (name) return { ...earlier, [name]: value };
  throw new InvalidArgumentError("It must be NAME=VALUE.");
}

/** A host, a host and port, or a URL. */
function address(given: string): (port: number) => string {
  const trimmed = isIPv6(given.trim()) ? `[${given.trim()}]` : given.trim();
  const hasScheme = trimmed.includes("://");
  const whole = hasScheme ? trimmed : `http://${trimmed}`;
  const url = URL.canParse(whole) ? new URL(whole) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || ["0.0.0.0", "[::]"].includes(url.hostname))
    throw new InvalidArgumentError(
      "It must be an address that peers can reach, such as 10.0.0.5 or http://10.0.0.5:8080.",
    );
  return (port) => (hasScheme || /:\d+$/.test(trimmed) ? url.origin : `${url.origin}:${port}`);
}

/** For a server that listens on every address, the machine's own, if it has only one. */
function ownAddress(host: string): string {
  if (host !== "0.0.0.0" && host !== "::") return host;
  const all = Object.values(networkInterfaces()).flatMap((each) => each ?? []);
  const [only, ...others] = all.filter(
    ({ family, internal, address }) => family === "IPv4" && !internal && !address.startsWith("169.254."),
  );
  if (only && others.length === 0) return only.address;
  throw new Failure(
    "USAGE",
    `with --host ${host} on this machine, give --advertise: the address at which peers reach it`,
  );
}

export function serveCommand(session: Session): Command {
  return new Command("serve")
    .summary("Give any HTTP server sessions, storage and timers.")
    .description(
      "Run an HTTP server in any language as a node. It gets the requests of the sessions that are here, and calls TENURE_LOCAL for their storage.",
    )
    .usage("--key <pattern> [options] -- <command...>")
    .argument("<command...>", "the application, which must listen on 127.0.0.1 at PORT")
    .requiredOption(
      "--key <pattern>",
      "where the key is: /rooms/:key, header:NAME, cookie:NAME or query:NAME; may be repeated",
      keys,
    )
    .option("--port <number>", "where clients and peers connect; 0 takes any free port", number(optionRules.port), 8080)
    .option("--host <address>", "the address to listen on", (host) => host.trim().replace(/^\[|\]$/g, ""), LOOPBACK)
    .option("--advertise <address>", "where peers reach it (default: --host, or the machine's one address)", address)
    .option("--node-id <id>", "its name in the cluster (default: host:port)", text(id))
    .option("--label <name=value>", "for peers and operators to see; may be repeated", labels)
    .option("--heartbeat-timeout <duration>", "how long it may be silent (default: 10s)", duration("100ms", "1h"))
    .option("--hooks <path>", "post arrive, save, lost and timer under this path of the application", hooksPath)
    .option("--health <path>", "join once the application answers here (default: once its port is open)", path)
    .option("--start-timeout <duration>", "how long to wait for that (default: 30s)", duration("100ms", "1h"))
    .option("--allow-exposed", "accept an application that listens on every address")
    .option("--prefix <text>", "put this before every key, to keep services apart", text(prefix))
    .option("--serial", "one request or timer at a time for each session")
    .option(
      "--idle <duration>",
      "drop a session that is unused for this long (default: never)",
      duration("1ms", "366d"),
    )
    .option(
      "--ttl <duration>",
      "let sessions expire this long after their last use (default: kept)",
      duration("1s", "366d"),
    )
    .option("--rebalance", "hand sessions over while this node has more than its share")
    .option(
      "--grace <duration>",
      "for work in flight at a move, and from SIGTERM to SIGKILL (default: 10s)",
      duration("0s", "1d"),
    )
    .option(
      "--outage-grace <duration>",
      "keep sessions and sockets this long in an outage (default: 0s)",
      duration("0s", "1d"),
    )
    .option("--wait <duration>", "how long a request waits for its session (default: 15s)", duration("0s", "1d"))
    .addHelpText(
      "after",
      examples(
        "tenure serve --port 8080 --key '/rooms/:key' --serial -- python3 app.py",
        "tenure serve --key header:X-Cart --hooks /hooks --idle 5m -- java Cart.java",
      ),
    )
    .action((command: string[], flags: Flags) => serve(session, command, flags));
}

async function serve(session: Session, command: string[], flags: Flags): Promise<void> {
  const { inherited } = session.surroundings;
  requireRunnable(session.args, command, inherited);
  const { host, serial, rebalance, prefix = "", grace: graceMs = DEFAULT_GRACE_MS } = flags;
  const uriFor = flags.advertise ?? address(ownAddress(host));
  const warn = (message: string): void => session.warn(message);
  const client = session.open();
  client.tenure.on("error", (error) => warn(describe(error).message));
  for (const warning of warningsOf(inherited)) warn(warning);
  const service = new Service(client, {
    launch: (env) => new Child(command, inherited, { env, graceMs }),
    host,
    port: flags.port,
    joining: (port) => ({
      nodeId: flags.nodeId ?? `${hostname()}:${port}`,
      uris: [uriFor(port)],
      labels: flags.label,
      heartbeatTimeoutMs: flags.heartbeatTimeout,
    }),
    sessions: {
      prefix,
      serial,
      rebalance,
      graceMs,
      idleMs: flags.idle,
      ttlMs: flags.ttl,
      outageGraceMs: flags.outageGrace,
    },
    keys: flags.key,
    waitMs: flags.wait,
    hooksPath: flags.hooks,
    healthPath: flags.health,
    startMs: flags.startTimeout ?? 30_000,
    allowsExposed: flags.allowExposed === true,
    warn,
    onReady: ({ nodeId }, port) =>
      session.show({ nodeId, url: uriFor(port) }, () => [`tenure: ${nodeId} is serving on ${uriFor(port)}`]),
  });
  void stopSignal().then(() => service.stop());
  for (const signal of PASSED_SIGNALS)
    process.on(signal, () =>
      STOP_SIGNALS.some((each) => each === signal) ? service.stop() : service.child?.signal(signal),
    );
  session.exitCode = await service.run();
}
