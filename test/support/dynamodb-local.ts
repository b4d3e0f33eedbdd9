/**
 * `npm run test:dynamodb-local`: the whole suite on DynamoDB Local. Arguments go to vitest.
 * It needs Java 17, and on first use the `dynamodb-local` package downloads AWS's jar, under AWS's own licence.
 */
import { type ChildProcess, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { createServer } from "node:http";
import { constants } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import dynamoDbLocal from "dynamodb-local";
import { listenOnLoopback } from "../../infra/loopback/loopback.ts";

const START_TIMEOUT_MS = 60_000;
const OLDEST_JAVA = 17;
/** The address in AWS's guide. The package's own is one that AWS no longer documents. */
const DOWNLOAD_URL = "https://d1ni2b6xgvw0s0.cloudfront.net/v2.x/dynamodb_local_latest.tar.gz";
const INSTALL_PATH = fileURLToPath(new URL("../../node_modules/.cache/dynamodb-local", import.meta.url));

/** The package reports a missing Java only after its download, and with an uncaught error. */
function requireJava(): void {
  const { stderr } = spawnSync("java", ["-version"], { encoding: "utf8" });
  // Java 8 calls itself 1.8.
  const found = /version "(?:1\.)?(\d+)/.exec(stderr ?? "")?.[1];
  if (Number(found) >= OLDEST_JAVA) return;
  throw new Error(
    `DynamoDB Local needs Java ${OLDEST_JAVA} or later, and the PATH has ${found ? `Java ${found}` : "none"}`,
  );
}

async function freeEndpoint(): Promise<URL> {
  const server = createServer();
  const url = await listenOnLoopback(server, 0);
  await once(server.close(), "close");
  return new URL(url);
}

/** `launch` resolves when Java has been spawned, well before it listens. */
async function answering(endpoint: URL, java: ChildProcess): Promise<void> {
  const timeout = AbortSignal.timeout(START_TIMEOUT_MS);
  while (!(await fetch(endpoint, { method: "HEAD", signal: timeout }).catch(() => undefined))) {
    if ((java.exitCode ?? java.signalCode) !== null) throw new Error("DynamoDB Local ended while starting");
    if (timeout.aborted) throw new Error(`DynamoDB Local did not answer within ${START_TIMEOUT_MS} ms`);
    await sleep(200);
  }
}

async function runSuite(endpoint: URL): Promise<number> {
  const vitest = spawn("vitest", ["run", ...process.argv.slice(2)], {
    stdio: "inherit",
    env: { ...process.env, DYNAMODB_ENDPOINT: endpoint.origin },
  });
  process.once("exit", () => vitest.kill());
  const [code] = await once(vitest, "exit");
  return code ?? 1;
}

async function main(): Promise<number> {
  requireJava();
  // The package's default is the shared temporary folder, where it would run any jar that another user had left.
  mkdirSync(INSTALL_PATH, { recursive: true });
  dynamoDbLocal.configureInstaller({ installPath: INSTALL_PATH, downloadUrl: DOWNLOAD_URL });
  process.env.DDB_LOCAL_TELEMETRY ??= "0";
  const endpoint = await freeEndpoint();
  // No folder means in memory. With -sharedDb, the tables do not depend on the caller's Region and access key.
  const java = await dynamoDbLocal.launch(Number(endpoint.port), null, ["-sharedDb"]);
  await answering(endpoint, java);
  return runSuite(endpoint);
}

// The package stops Java on this process's `exit` event, which a signal's default action would skip.
for (const signal of ["SIGINT", "SIGTERM"] as const) {
  process.once(signal, () => process.exit(128 + constants.signals[signal]));
}

try {
  process.exit(await main());
} catch (error) {
  console.error(`error: ${(error as Error).message}`);
  process.exit(1);
}
