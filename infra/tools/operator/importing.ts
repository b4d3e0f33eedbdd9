/** Writes one exported session into a deployment. It appears whole, or not at all. */
import { isDeepStrictEqual } from "node:util";
import type { Tenure } from "../../../shared/client/index.ts";
import { partsOf } from "../../../shared/client/storage/committer.ts";
import { Layout } from "../../../shared/client/storage/layout.ts";
import { hasCode } from "../../../shared/contract/errors.ts";
import { limits } from "../../../shared/contract/limits.ts";
import type { Input } from "../../../shared/contract/operations.ts";
import type { OwnershipRecord } from "../../../shared/contract/shapes.ts";
import { mapConcurrently } from "../../../shared/runtime/concurrency.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import type { Archived } from "./archive.ts";
import { Exporter } from "./exporting.ts";

const UPLOADS_AT_ONCE = 4;

/** "same" is what an import that is run again finds, and "differs" is left as it is. */
export type Imported = "created" | "replaced" | "same" | "differs";

function essenceOf({ additionalKeys, attributes, contents }: Archived): unknown {
  return [additionalKeys, { ...attributes }, contents.values, contents.timers];
}

export class Importer {
  private readonly exporter: Exporter;

  constructor(
    private readonly tenure: Tenure,
    private readonly overwrite: boolean,
  ) {
    this.exporter = new Exporter(tenure);
  }

  async import(session: Archived): Promise<Imported> {
    const { tenure, overwrite } = this;
    const { primaryKey, cluster, sequence, additionalKeys, attributes, contents } = session;
    // A large one is looked for first, so that a second run does not write its parts again.
    const existing = !overwrite && contents.bytes > limits.tailBytes && (await tenure.retrieveRecord(primaryKey));
    if (existing) return this.compare(session, existing);
    const storage = await this.storageOf(session);
    try {
      const input = { primaryKey, cluster, sequence, additionalKeys, attributes, storage, overwrite };
      return (await tenure.call("importSession", input)).replaced ? "replaced" : "created";
    } catch (error) {
      if (hasCode(error, "RECORD_EXISTS")) return this.compare(session, error.current as OwnershipRecord);
      throw error;
    }
  }

  private async compare(session: Archived, record: OwnershipRecord): Promise<Imported> {
    const found = await this.exporter.read(record);
    return found && record.kept && isDeepStrictEqual(essenceOf(found), essenceOf(session)) ? "same" : "differs";
  }

  private async storageOf({ primaryKey, contents }: Archived): Promise<Input<"importSession">["storage"]> {
    const { tenure } = this;
    const { bytes, dueAt } = contents;
    if (bytes === 0) return undefined;
    // Only a run needs a writer, and the tail may be nearly full.
    const now = bytes > limits.tailBytes / 2 ? (await tenure.getConfig()).now : 0;
    const layout = new Layout(contents, now * 1000 + Math.floor(systemRuntime.random() * 1000));
    const { runs, tail, upload } = layout.cut(new Set(contents.ids()));
    const calls = Array.from({ length: Math.ceil((runs[0]?.parts ?? 0) / limits.partsPerWrite) }, (_, call) => call);
    if (upload)
      await mapConcurrently(calls, UPLOADS_AT_ONCE, (call) =>
        tenure.call("writeParts", { primaryKey, ...partsOf(upload, call * limits.partsPerWrite) }),
      );
    return { runs, tail, bytes, dueAt };
  }
}
