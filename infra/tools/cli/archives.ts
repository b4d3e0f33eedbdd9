import { createReadStream, existsSync } from "node:fs";
import { open, rename } from "node:fs/promises";
import { Command } from "commander";
import { hasCode, isOutage, printable, quote } from "../../../shared/contract/errors.ts";
import { Limiter, Turns } from "../../../shared/runtime/limiter.ts";
import { type Archived, lineOf, parseLine } from "../operator/archive.ts";
import { Exporter } from "../operator/exporting.ts";
import { Failure } from "../operator/failure.ts";
import { Importer } from "../operator/importing.ts";
import { count } from "../operator/words.ts";
import { type Line, linesOf } from "./lines.ts";
import { describe } from "./output.ts";
import { examples, type Session } from "./session.ts";

const IMPORTS_AT_ONCE = 16;
/** A line longer than this is imported before the next is read. */
const LARGE_LINE = 2 ** 20;

/** Every later session would fail for the same reason. */
const stopsAll = (error: unknown): boolean => isOutage(error) || hasCode(error, "FORBIDDEN", "UNKNOWN_OPERATION");

interface Destination {
  /** The last key that an earlier run wrote. */
  after?: string;
  write(line: string): Promise<unknown>;
  close(isComplete: boolean): Promise<unknown>;
}

/** It has its own name only once it is complete. An interrupted run's last line may be cut short, so it is written again. */
async function fileAt(path: string, prefix: string): Promise<Destination> {
  const partial = `${path}.partial`;
  let [after, bytes, last]: [string | undefined, number, Line | undefined] = [undefined, 0, undefined];
  const earlier = existsSync(partial)
    ? createReadStream(partial, "latin1").map((text: string) => Buffer.from(text))
    : [];
  for await (const line of linesOf(earlier as AsyncIterable<Buffer>)) {
    if (last)
      [after, bytes] = [JSON.parse(Buffer.from(last.text, "latin1").toString()).key, bytes + last.text.length + 1];
    if (after?.startsWith(prefix) === false)
      throw new Failure("USAGE", `${quote(partial)} is from an export of another prefix`);
    last = line;
  }
  // Only its owner may read it, as only those with a grant may read the sessions.
  const file = await open(partial, "a", 0o600);
  await file.truncate(bytes);
  return {
    after,
    write: (line) => file.appendFile(`${printable(line)}\n`),
    async close(isComplete) {
      await file.sync().finally(() => file.close());
      if (isComplete) await rename(partial, path);
    },
  };
}

export function exportCommand(session: Session): Command {
  return new Command("export")
    .description("Write the kept sessions as JSON Lines, with their attributes, additional keys, storage and timers.")
    .argument("[prefix]", "only the keys that begin with this", "")
    .option(
      "--output <file>",
      "write there, and go on from where an interrupted run stopped (default: standard output)",
    )
    .addHelpText("after", examples("tenure export room: --output rooms.jsonl", "tenure export | gzip > all.jsonl.gz"))
    .action(async (prefix: string, { output: path }: { output?: string }) => {
      const { output } = session;
      const exporter = new Exporter(session.connect());
      const to: Destination = path
        ? await fileAt(path, prefix)
        : { write: (line) => output.lines([line]), close: async () => {} };
      let [written, failed, isComplete] = [0, 0, false];
      try {
        for await (const each of exporter.sessions(prefix, to.after)) {
          if ("error" in each && stopsAll(each.error)) throw each.error;
          if ("error" in each) session.warn(`${quote(each.primaryKey)} is left out: ${describe(each.error).message}`);
          else await to.write(lineOf(each));
          "error" in each ? failed++ : written++;
          if (output.closed.aborted) return;
          output.progressOften(`${written} sessions exported`);
        }
        isComplete = true;
      } finally {
        await to.close(isComplete);
      }
      output.note(`Exported ${count(written, to.after === undefined ? "session" : "more session")}.`);
      if (failed > 0) throw new Failure("INCOMPLETE", `${count(failed, "session")} could not be read`);
    });
}

export function importCommand(session: Session): Command {
  return new Command("import")
    .description("Create the sessions of an export, each whole and idle. It can be run again after an interruption.")
    .argument("<file>", "or - for standard input")
    .option("--overwrite", "replace sessions that exist, even running ones")
    .addHelpText("after", examples("tenure import rooms.jsonl", "gunzip < all.jsonl.gz | tenure import -"))
    .action(async (path: string, { overwrite = false }: { overwrite?: boolean }) => {
      const { output } = session;
      const importer = new Importer(session.connect(), overwrite);
      const counts = { created: 0, replaced: 0, same: 0, differs: 0, failed: 0 };
      const [places, turns] = [new Limiter(IMPORTS_AT_ONCE), new Turns()];
      let fatal: unknown;
      const fail = ({ number }: Line, error: unknown): void => {
        if (stopsAll(error)) fatal ??= error;
        else session.warn(`line ${number}: ${describe(error).message}`);
        counts.failed++;
      };
      async function take(line: Line): Promise<void> {
        const read = parseLine(line.text);
        const each: Archived = { ...read, cluster: session.isClusterGiven ? session.cluster : read.cluster };
        const outcome = await turns.for(each.primaryKey).run(() => importer.import(each));
        if (outcome === "differs") session.warn(`line ${line.number}: ${quote(each.primaryKey)} exists, and differs`);
        counts[outcome]++;
        output.progressOften(`${counts.created + counts.replaced + counts.same} sessions imported`);
      }
      try {
        for await (const line of linesOf(path === "-" ? session.surroundings.stdin() : createReadStream(path))) {
          const exit = await places.enter();
          const taken = (fatal ? Promise.resolve() : take(line))
            .catch((error: unknown) => fail(line, error))
            .finally(exit);
          if (line.text.length > LARGE_LINE) await taken;
          if (fatal) throw fatal;
        }
      } finally {
        await Promise.all(Array.from({ length: IMPORTS_AT_ONCE }, () => places.enter()));
        output.endProgress();
      }
      if (fatal) throw fatal;
      const { created, replaced, same, differs, failed } = counts;
      await session.show(counts, () => [
        `Created ${count(created, "session")}, replaced ${replaced}, and found ${same} there already.`,
      ]);
      const problems = [
        failed > 0 && `${count(failed, "line")} could not be imported`,
        differs > 0 && `${count(differs, "session")} existed with other contents, which --overwrite replaces`,
      ].filter(Boolean);
      if (problems.length > 0) throw new Failure("INCOMPLETE", problems.join(", and "));
    });
}
