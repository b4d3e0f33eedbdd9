/** A local stack on its embedded engine, from this checkout or from a build of a release. */
import { createRequire } from "node:module";
import { join } from "node:path";
import { startLocalStack } from "../../../infra/local/stack.ts";
import { serve } from "./serve.ts";

const api = {
  async start(options: { dataDir?: string }, releaseRoot?: string): Promise<string> {
    const released = releaseRoot && createRequire(join(releaseRoot, "package.json"))("tenure/local");
    return (await (released?.startLocalStack ?? startLocalStack)({ ...options, logLevel: "INFO" })).url;
  },
};
export type WholeStackApi = typeof api;
serve(api);
