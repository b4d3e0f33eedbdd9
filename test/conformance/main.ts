/** `npm run test:conformance -- [moto|runtime] [arguments for vitest]`: Tenure on other people's implementations. */
import { constants } from "node:os";
import { installRuntimeClient } from "./install.ts";
import { checkOnMoto } from "./moto.ts";
import { run } from "./programs.ts";

async function checkUnderRuntimeClient(vitestArgs: string[]): Promise<void> {
  const { node, client } = await installRuntimeClient();
  const env = { ...process.env, LAMBDA_NODE: node, LAMBDA_RUNTIME_CLIENT: client };
  const args = ["run", "--project", "runtime-client", "--reporter", "verbose", ...vitestArgs];
  await run("the check under aws-lambda-ric", "vitest", args, { env });
}

const parts = { runtime: checkUnderRuntimeClient, moto: checkOnMoto };
const [asked, ...vitestArgs] = process.argv.slice(2);
const chosen = Object.entries(parts).filter(([name]) => asked === undefined || name === asked);
if (chosen.length === 0) {
  console.error(`error: there is no part ${JSON.stringify(asked)}; name moto or runtime, or nothing for both`);
  process.exit(2);
}

// Other programs are stopped on this process's `exit` event, which a signal's default action would skip.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
  process.once(signal, () => process.exit(128 + constants.signals[signal]));
}

for (const [name, check] of chosen) {
  await check(vitestArgs).catch((error: Error) => {
    console.error(`error: ${name}: ${error.message}`);
    process.exitCode = 1;
  });
}
process.exit();
