/** Reads kept sessions out, each as of one moment, in memory that does not grow with their number. */
import type { Tenure } from "../../../shared/client/index.ts";
import { Loader } from "../../../shared/client/storage/loader.ts";
import { quote } from "../../../shared/contract/errors.ts";
import type { OwnershipRecord } from "../../../shared/contract/shapes.ts";
import type { Archived } from "./archive.ts";
import { Failure } from "./failure.ts";

/** Small sessions are read together, up to this much. */
const GROUP_BYTES = 4 * 2 ** 20;
const READS_TRIED = 10;

export type Exported = Archived | { primaryKey: string; error: unknown };

export class Exporter {
  private readonly loader: Loader;

  constructor(private readonly tenure: Tenure) {
    this.loader = new Loader(tenure);
  }

  /** In the order of the keys' bytes. One that cannot be read is given with its error. */
  async *sessions(prefix: string, after?: string): AsyncGenerator<Exported> {
    const isDone = (key: string): boolean => after !== undefined && Buffer.from(key).compare(Buffer.from(after)) <= 0;
    for await (const page of this.tenure.pages("listSessions", { prefix })) {
      const records = page.records.filter(({ primaryKey }) => !isDone(primaryKey));
      while (records.length > 0) {
        let bytes = 0;
        const beyond = records.findIndex(({ storage }) => {
          bytes += storage?.bytes ?? 0;
          return bytes > GROUP_BYTES;
        });
        const group = records.splice(0, beyond < 0 ? records.length : Math.max(1, beyond));
        const read = group.map((record) =>
          this.read(record).catch((error: unknown) => ({ primaryKey: record.primaryKey, error })),
        );
        for (const each of await Promise.all(read)) if (each) yield each;
      }
    }
  }

  /** The record and its storage are two reads, which are of one moment if the revision is the same. Null if it has ended. */
  async read(first: OwnershipRecord): Promise<Archived | null> {
    const { primaryKey } = first;
    let record: OwnershipRecord | null = first;
    for (let reads = 0; reads < READS_TRIED; reads++) {
      const loaded = await this.loader.load(primaryKey, {});
      if (!loaded) return null;
      if (loaded.revision !== record?.revision) record = await this.tenure.retrieveRecord(primaryKey);
      if (record && loaded.revision === record.revision)
        return { ...record, cluster: record.owner?.cluster, contents: loaded.contents };
    }
    throw new Failure("INCOMPLETE", `the record of ${quote(primaryKey)} changed during each of ${READS_TRIED} reads`);
  }
}
