/** The tests that exercise the tables, on an engine that shares no code with dynalite. */
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { installMoto } from "./install.ts";
import { run, start, stop } from "./programs.ts";
import { startSerialProxy } from "./serial-proxy.ts";

const START_TIMEOUT_MS = 120_000;

export async function checkOnMoto(vitestArgs: string[]): Promise<void> {
  const moto = start(await installMoto(), ["--host", "127.0.0.1", "--port", "0"], {
    stdio: ["ignore", "ignore", "pipe"],
    // It has no use for the user's AWS settings.
    env: { PATH: process.env.PATH, AWS_EC2_METADATA_DISABLED: "true" },
  });
  const proxy = await startSerialProxy(await endpointIn(moto.stderr as Readable));
  try {
    const args = ["run", "--project", "moto", ...vitestArgs];
    await run("the suite on moto", "vitest", args, { env: { ...process.env, DYNAMODB_ENDPOINT: proxy.endpoint } });
  } finally {
    proxy.close();
    stop(moto);
  }
}

async function endpointIn(log: Readable): Promise<string> {
  // The lines are read for as long as moto runs: it logs every request, and would block on a full pipe.
  const lines = createInterface({ input: log });
  const timer = setTimeout(() => lines.close(), START_TIMEOUT_MS);
  let lastLine = "";
  return new Promise<string>((resolve, reject) => {
    lines.on("line", (line) => {
      lastLine = line;
      const endpoint = /Running on (http:\/\/127\.0\.0\.1:\d+)/.exec(line)?.[1];
      if (endpoint) resolve(endpoint);
    });
    lines.once("close", () => {
      reject(new Error(`moto ended, or did not listen within ${START_TIMEOUT_MS} ms. Its last line: ${lastLine}`));
    });
  }).finally(() => clearTimeout(timer));
}
