import { Command } from "commander";
import { quote } from "../../../shared/contract/errors.ts";
import { noSuchNode } from "../operator/failure.ts";
import { relative } from "./durations.ts";
import { list, type Row, table } from "./output.ts";
import { examples, type Session } from "./session.ts";

const HEADINGS = ["KEY", "EPOCH", "TOKEN", "SINCE", "EXPIRES", "PREVIOUS", "ADDITIONAL KEYS"];
const KEYS_SHOWN = 3;

export function recordsCommand(session: Session): Command {
  return new Command("records")
    .description("List the records that a node owns, in any of its epochs.")
    .requiredOption("--node <id>", "the owner")
    .addHelpText(
      "after",
      examples("tenure records --node edge-1", "tenure records --node edge-1 --json | jq -r .primaryKey"),
    )
    .action(async ({ node: nodeId }: { node: string }) => {
      const { cluster, output } = session;
      const tenure = session.connect();
      const rows: Row[] = [];
      let count = 0;
      for await (const { records, now } of tenure.pages("retrieveRecordsByOwner", { cluster, nodeId })) {
        count += records.length;
        if (session.wantsJson) await output.lines(records.map((record) => JSON.stringify(record)));
        else
          for (const { primaryKey, owner, expiresAt, kept, previousOwner, additionalKeys } of records) {
            if (!owner) continue;
            const times = [relative(owner.since, now), kept ? "never" : relative(expiresAt, now)];
            rows.push([
              primaryKey,
              owner.epoch,
              owner.token,
              ...times,
              previousOwner?.nodeId ?? "-",
              few(additionalKeys),
            ]);
          }
        if (output.closed.aborted) return;
      }
      // A mistyped ID must not read as a node that is safe to turn off.
      if (count === 0 && !(await tenure.call("getNode", { cluster, nodeId })).node) throw noSuchNode(cluster, nodeId);
      if (session.wantsJson) return;
      rows.sort(([a], [b]) => (String(a) < String(b) ? -1 : 1));
      await output.lines(count === 0 ? [`${quote(nodeId)} owns no records.`] : table([HEADINGS, ...rows]));
    });
}

export function few(keys: readonly string[]): string {
  const more = keys.length - KEYS_SHOWN;
  return list(keys.slice(0, KEYS_SHOWN)) + (more > 0 ? ` and ${more} more` : "");
}
