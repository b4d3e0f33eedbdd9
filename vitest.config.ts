import { availableParallelism } from "node:os";
import { fileURLToPath } from "node:url";
import { defineConfig, type TestProjectInlineConfiguration } from "vitest/config";
import { offlineEnvironment } from "./test/support/offline.ts";

const bundles = fileURLToPath(new URL("test/support/bundles.ts", import.meta.url));

type Settings = TestProjectInlineConfiguration["test"];

/** Tests are left out by a part of their name. Each is then counted as skipped. */
function allBut(...parts: string[]): RegExp {
  return new RegExp(`^(?!.*(${parts.join("|")}))`);
}

/** Marks a test that takes what others check to a large size, or through more seeds and inputs. */
const SCALE = "\\[scale\\]";

const projects: Record<string, Settings> = {
  suite: { include: ["test/**/*.test.ts"], testNamePattern: allBut(SCALE) },
  scale: { include: ["test/**/*.test.ts"], testNamePattern: SCALE },

  // For use while editing: one kind of engine, and nothing that starts processes or moves thousands of records.
  quick: {
    include: ["test/{runtime,contract,service,client}/*.test.ts"],
    exclude: [
      "test/contract/{properties,openapi}*",
      "test/service/{failover,races,budgets,lookups}.test.ts",
      "test/client/{imports,proxy-input,background,frameworks,balance,large-fleet,stranding,view}.test.ts",
      "test/client/{fair-locks,partitions,router,singletons,leasing}.test.ts",
    ],
    testNamePattern: allBut("by direct invoke", "returns no item", "\\[slow\\]", SCALE),
  },

  // One browser at a time, since CI runs it beside the suite.
  browser: { include: ["test/browser/*.check.ts"], maxWorkers: 1, expect: { poll: { timeout: 30_000 } } },

  // These need Python with the example's packages. The first needs Java too, and the second takes minutes.
  languages: {
    include: ["test/languages/examples.check.ts"],
    testTimeout: 120_000,
  },
  "python-faults": {
    include: ["test/languages/faults.check.ts"],
    testTimeout: 600_000,
  },

  // It needs nginx and HAProxy.
  "front-ends": { include: ["test/front-ends/*.check.ts"] },

  // These two need the registry, and the first needs the git history too.
  compat: { include: ["test/compat/*.check.ts"], globalSetup: ["test/compat/release.ts"], testTimeout: 150_000 },
  package: { include: ["test/package/*.check.ts"], testTimeout: 300_000, hookTimeout: 600_000 },

  // Each of its runs takes a minute.
  "lost-updates": { include: ["test/processes/lost-update.check.ts"], testTimeout: 300_000 },

  // `npm run test:conformance` installs what these two need, and then runs them.
  "runtime-client": { include: ["test/conformance/runtime.check.ts"], testTimeout: 120_000 },
  moto: {
    // The client's other tests are mostly about its timers and transports, and would take moto many minutes.
    include: ["test/{service,store,lambda,contract}/*.test.ts", "test/client/records.test.ts"],
    // The property tests make thousands of calls, and are about input rather than the tables.
    exclude: ["test/contract/properties*.test.ts"],
    testNamePattern: allBut(
      // DynamoDB's 400 KB limits the item that results. moto counts a replaced attribute twice, old value and new.
      "with every input at its maximum",
      // It sends an UpdateItem with no expression, which DynamoDB allows and moto answers with an HTML error page.
      "a request that is outside the policy",
    ),
    // moto takes one request at a time, so a second worker would only lengthen the queue.
    maxWorkers: 1,
  },
};

export default defineConfig({
  // For an example that a test imports. tsx and esbuild find this in tsconfig.json.
  resolve: { alias: { "tenure/http": fileURLToPath(new URL("shared/http/index.ts", import.meta.url)) } },
  plugins: [
    {
      name: "bundle each function once",
      enforce: "pre",
      resolveId: (source, importer) =>
        source === "./bundle.ts" && importer?.endsWith("/infra/cdk/function.ts") ? bundles : undefined,
    },
  ],
  test: {
    projects: Object.entries(projects).map(([name, settings]) => ({ extends: true, test: { name, ...settings } })),
    // The others run only when `--project` names them. Some repeat the suite's tests, and some need more than a checkout.
    project: process.argv.some((argument) => argument.startsWith("--project")) ? undefined : "suite",
    // Loading the AWS SDK afresh for each file would take a quarter of the run.
    isolate: false,
    // Many tests wait for a real process or a real deadline, which would leave a core idle.
    maxWorkers: availableParallelism() + 1,
    // Most of what a call allocates is dead by its end, so a larger nursery saves most of the collector's work.
    execArgv: ["--max-semi-space-size=64"],
    globalSetup: ["test/support/bundles-folder.ts"],
    testTimeout: 60_000,
    hookTimeout: 60_000,
    env: offlineEnvironment,
  },
});
