import { createInterface } from "node:readline/promises";
import { Command } from "commander";
import type { OwnershipRecord, StoredSession, Tenure } from "../../../shared/client/index.ts";
import { toJsonForm } from "../../../shared/client/storage/json-form.ts";
import { quote } from "../../../shared/contract/errors.ts";
import { limits } from "../../../shared/contract/limits.ts";
import { mapConcurrently } from "../../../shared/runtime/concurrency.ts";
import { endSession, noSuchSession } from "../operator/ending.ts";
import { Failure } from "../operator/failure.ts";
import { count, sizeInWords } from "../operator/words.ts";
import { duration, moment, relative } from "./durations.ts";
import { type Row, table } from "./output.ts";
import { examples, type Session } from "./session.ts";

const HEADINGS = ["KEY", "STATE", "OWNER", "SIZE", "NEXT TIMER", "CHANGED"];
const PREVIEW_CHARACTERS = 60;
const DELETES_AT_ONCE = 16;

function rowOf({ primaryKey, idle, owner, storage, updatedAt }: OwnershipRecord, now: number): Row {
  const timer = storage?.dueAt === undefined ? "-" : relative(storage.dueAt, now);
  const [state, ownedBy] = idle ? ["idle", "-"] : ["active", owner?.nodeId ?? "no node"];
  return [primaryKey, state, ownedBy, sizeInWords(storage?.bytes ?? 0), timer, relative(updatedAt, now)];
}

export function sessionsCommand(session: Session): Command {
  return new Command("sessions")
    .description("List the kept sessions, running or idle, in order of key. It wakes none.")
    .argument("[prefix]", "only the keys that begin with this", "")
    .addHelpText("after", examples("tenure sessions room:", "tenure sessions --json | jq -r .primaryKey"))
    .action(async (prefix: string) => {
      const { output, wantsJson } = session;
      let listed = 0;
      for await (const { records, now } of session.connect().pages("listSessions", { prefix, limit: limits.maxPage })) {
        const rows = (): string[] =>
          table([HEADINGS, ...records.map((record) => rowOf(record, now))]).slice(listed > 0 ? 1 : 0);
        if (records.length > 0)
          await output.lines(wantsJson ? records.map((record) => JSON.stringify(record)) : rows());
        listed += records.length;
        if (output.closed.aborted) return;
      }
      if (listed === 0 && !wantsJson)
        await output.lines([`No kept session has a key that begins with ${quote(prefix)}.`]);
    });
}

function overviewOf(stored: StoredSession, now: number): string[] {
  const values = stored.entries().map(([name, value]): Row => {
    if (value instanceof Uint8Array) return [name, sizeInWords(value.length), "bytes"];
    const json = JSON.stringify(value);
    return [
      name,
      sizeInWords(Buffer.byteLength(json)),
      json.length > PREVIEW_CHARACTERS ? `${json.slice(0, PREVIEW_CHARACTERS)}…` : json,
    ];
  });
  const timers = [...stored.timers].sort(([, a], [, b]) => a - b).map(([name, at]) => [name, moment(at, now)]);
  return [
    ...(values.length > 0 ? table([["NAME", "SIZE", "VALUE"], ...values]) : ["It has no values."]),
    ...(timers.length > 0 ? ["", ...table([["TIMER", "DUE"], ...timers])] : []),
  ];
}

export function storageCommand(session: Session): Command {
  return new Command("storage")
    .description("Show a session's values and timers, or one value in full. It wakes nothing.")
    .argument("<key>")
    .argument("[name]")
    .addHelpText("after", examples("tenure storage room:7", "tenure storage room:7 snapshot --json"))
    .action(async (key: string, name: string | undefined) => {
      const tenure = session.connect();
      const [stored, { now }] = await Promise.all([tenure.readStorage(key), tenure.getConfig()]);
      if (!stored) throw noSuchSession(key);
      if (name === undefined) {
        const forms = session.wantsJson ? stored.entries().map(([each, value]) => [each, toJsonForm(value)]) : [];
        return session.show({ values: Object.fromEntries(forms), timers: Object.fromEntries(stored.timers) }, () =>
          overviewOf(stored, now),
        );
      }
      const value = toJsonForm(stored.get(name));
      if (value === undefined) throw new Failure("NOT_FOUND", `the session ${quote(key)} has no value ${quote(name)}`);
      await session.show(value, () => JSON.stringify(value, undefined, 2).split("\n"));
    });
}

interface Clearing {
  prefix?: string;
  idleFor?: number;
  yes?: true;
}

export function endCommand(session: Session): Command {
  return new Command("end")
    .description("End a session and delete all that it has stored, or clear out those that have long been idle.")
    .usage("<key> | --prefix <prefix> --idle-for <duration> [--yes]")
    .argument("[key]")
    .option("--prefix <prefix>", 'the keys to look among; "" for all')
    .option(
      "--idle-for <duration>",
      "end those that have been idle this long, and have no timer",
      duration("0s", "36500d"),
    )
    .option("--yes", "do not ask first")
    .addHelpText("after", examples("tenure end room:7", "tenure end --prefix room: --idle-for 90d"))
    .action(async (key: string | undefined, { prefix, idleFor, yes }: Clearing) => {
      const isOne = key !== undefined && (prefix ?? idleFor) === undefined;
      if (!isOne && (key !== undefined || prefix === undefined || idleFor === undefined))
        throw new Failure("USAGE", "give either a key, or both --prefix and --idle-for");
      const tenure = session.connect();
      if (!isOne) return clearOut(session, tenure, { prefix: prefix as string, idleFor: idleFor as number, yes });
      await endSession(tenure, key, session.audience);
      await session.show({ ended: 1 }, () => [`Ended ${quote(key)}.`]);
    });
}

async function clearOut(
  session: Session,
  tenure: Tenure,
  given: Clearing & { prefix: string; idleFor: number },
): Promise<void> {
  const { output } = session;
  // One moment for both passes, so that it never ends more than it has said.
  const before = (await tenure.getConfig()).now - given.idleFor;
  async function* stale(): AsyncGenerator<OwnershipRecord[]> {
    for await (const { records } of tenure.pages("listSessions", { prefix: given.prefix, limit: limits.maxPage }))
      yield records.filter(
        ({ idle, updatedAt, storage }) => idle && updatedAt <= before && storage?.dueAt === undefined,
      );
  }
  let [found, ended] = [0, 0];
  for await (const records of stale()) found += records.length;
  output.note(`Idle that long, with no timer: ${count(found, "session")}.`);
  if (found > 0 && !given.yes && !(await agrees(session)))
    throw new Failure("REFUSED", "nothing was ended; give --yes to end them");
  for await (const records of found > 0 ? stale() : [])
    await mapConcurrently(records, DELETES_AT_ONCE, async (record) => {
      // On condition that it has not been woken since it was read.
      if ((await tenure.deleteRecord(record)).ok) ended++;
      output.progressOften(`${ended} of ${found} ended`);
    });
  output.endProgress();
  await session.show({ found, ended }, () => [`Ended ${count(ended, "session")}.`]);
}

async function agrees({ surroundings }: Session): Promise<boolean> {
  const input = surroundings.stdin();
  if (!input.isTTY) return false;
  const asking = createInterface({ input, output: surroundings.stderr });
  const answer = await asking.question("End them, and delete all that they have stored? [y/N] ").catch(() => "");
  asking.close();
  return /^y(es)?$/i.test(answer.trim());
}
