import { execFileSync } from "node:child_process";
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildSync } from "esbuild";
import { bundleFolder, bundling } from "../../../infra/cdk/bundle.ts";
import { functionNames } from "../../../shared/contract/operation.ts";
import { offline, projectRoot, scratch } from "../child.ts";
import { functionEnvironment } from "../function-environment.ts";
import { atMost, figure, heading, note } from "../report.ts";
import type { Bench } from "../rig.ts";
import { interleave, ratios } from "../rounds.ts";

const SDK_ALONE = `
  import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
  import { DynamoDBDocumentClient } from "@aws-sdk/lib-dynamodb";
  export { GetCommand, UpdateCommand } from "@aws-sdk/lib-dynamodb";
  export const client = DynamoDBDocumentClient.from(new DynamoDBClient({}));`;
const TIMED_LOAD = `
  const startedAt = performance.now();
  require(process.argv[2]);
  const ms = performance.now() - startedAt;
  process.stdout.write(String(ms));`;

/** The SDK as it comes: its credential chain is not cut down. */
function bundleSdk(): string {
  const outfile = join(scratch, "bundles", "sdk.cjs");
  buildSync({
    stdin: { contents: SDK_ALONE, resolveDir: projectRoot },
    outfile,
    ...bundling,
  });
  return outfile;
}

export async function bundles(bench: Bench): Promise<void> {
  const files: Record<string, string> = { sdk: bundleSdk() };
  for (const name of functionNames) files[name] = join(bundleFolder(name, scratch), "index.cjs");
  const env = { ...offline, ...functionEnvironment({ records: "records", heartbeats: "heartbeats" }) };
  // From a file, since `node -e` has loaded some of Node's own modules before it starts.
  const loader = join(scratch, "timed-load.cjs");
  writeFileSync(loader, TIMED_LOAD);
  const loadMs = async (name: string): Promise<number> =>
    Number(execFileSync(process.execPath, [loader, files[name]], { env, encoding: "utf8", timeout: 30_000 }));
  await interleave(Object.keys(files), 1, loadMs);
  const ms = await interleave(Object.keys(files), bench.size(15, 1), loadMs);
  const kilobytes = (name: string): number => statSync(files[name]).size / 1024;

  heading("bundles: size, and the time to load in a new process");
  figure("the SDK alone", kilobytes("sdk"), " KB");
  for (const name of functionNames) figure(name, kilobytes(name), " KB", atMost(450));
  figure("start-up of the SDK alone", ms.sdk, " ms");
  for (const name of functionNames)
    figure(`start-up of ${name} / the SDK's`, ratios(ms[name], ms.sdk), "×", atMost(1.15));
  note("a KB is 1,024 bytes; start-up includes creating the client, and leaves out Node's own start");
}
