/** What the application does with one session's storage and timers. Each change goes into the stay's ledger as it is made. */
import { crc32 } from "node:zlib";
import type { Session, StoredValues } from "../../shared/client/index.ts";
import { type Contents, type Group, type Ledger, MARK, type Output, type Ring, TIMER, type Turn } from "./history.ts";
import type { Chance } from "./scheduler.ts";
import { HookFailure, type Server, type Stage } from "./server.ts";

const NAMES = ["a", "b", "c", "d", "e", "f"];
const TIMERS = ["x", "y"];
const HOUR_MS = 3_600_000;
/** Far enough off for a session to go idle first. */
export const LONGEST_NEAR_TIMER_MS = 14_000;
const WAITS_MS = [0, 50, 400, 400, 2500, LONGEST_NEAR_TIMER_MS, LONGEST_NEAR_TIMER_MS, HOUR_MS, 20 * HOUR_MS];

/** In bytes. Small values stay in the record, large ones spill and are merged, and huge ones need calls of their own. */
const VALUE_SIZES = {
  small: [16, 16, 100, 600],
  large: [16, 16, 600, 2000, 2000, 30_000],
  huge: [16, 16, 16, 16, 600, 2000, 2000, 2000, 30_000, 30_000, 70_000, 70_000, 260_000],
};

export interface StorageSettings {
  serial: boolean;
  sizes: keyof typeof VALUE_SIZES;
  hasTimers: boolean;
}

/** Some runs use no storage, since a session that has none takes other paths. */
export function drawStorage(chance: Chance): StorageSettings | undefined {
  if (chance.odds(0.35)) return undefined;
  const sizes = chance.pick(["small", "large", "large", "huge"] as const);
  return { serial: chance.odds(0.35), sizes, hasTimers: chance.odds(0.7) };
}

function digestOf(value: unknown) {
  if (typeof value === "string" && value.length <= 16) return value;
  const data = value instanceof Uint8Array ? value : JSON.stringify(value);
  return `${value instanceof Uint8Array ? "bytes" : "json"} ${data.length} ${crc32(data)}`;
}

export function contentsOf(values: StoredValues, timers: Pick<ReadonlyMap<string, number>, "get">): Contents {
  const set = TIMERS.filter((name) => timers.get(name) !== undefined);
  return Object.fromEntries([
    ...values.entries().map(([name, value]) => [name, digestOf(value)]),
    ...set.map((name) => [TIMER + name, String(timers.get(name))]),
  ]);
}

export class StorageUser {
  readonly ledger: Ledger;
  /** How many of the session's other hooks have been called. */
  hooks = 0;
  private owed = 0;

  constructor(
    private readonly stage: Stage,
    private readonly session: Session<unknown>,
    private readonly settings: StorageSettings,
  ) {
    const loaded = contentsOf(session.storage, session.timers);
    this.ledger = { loaded, groups: [], outputs: [], rings: [], turns: [] };
  }

  /** One group. Timers are set only in the storm, so that they come to an end. */
  change() {
    const { chance, scheduler, weather } = this.stage;
    const group: Group = { at: scheduler.now, changes: {} };
    const lazy = chance.odds(0.2);
    const names = Array.from({ length: chance.between(0, 3) }, () => chance.pick(NAMES));
    for (const name of names.toSpliced(chance.between(0, names.length), 0, MARK)) {
      const value = name === MARK ? chance.id() : lazy || chance.odds(0.75) ? this.newValue() : undefined;
      if (value === undefined) this.session.storage.delete(name);
      else this.session.storage.set(name, value, { lazy });
      group.changes[name] = value === undefined ? null : digestOf(value);
    }
    if (!lazy && this.settings.hasTimers && weather.isStormy && chance.odds(0.4)) this.changeTimer(group);
    weather.count(lazy ? "a lazy group of changes" : "a group of changes");
    this.ledger.groups.push(group);
    if (!lazy) this.owed = this.ledger.groups.length;
  }

  /** For an output that is made now. Call what it returns when that has left. */
  output(owed = this.owed) {
    const made: Omit<Output, "at"> = { owed, seen: this.ledger.groups.length };
    return () => void this.ledger.outputs.push({ at: this.stage.scheduler.now, ...made });
  }

  async flush() {
    const hasLeft = this.output(this.ledger.groups.length);
    await this.session.storage.flush();
    hasLeft();
  }

  /** Notes a piece of work. */
  begin(root: string): Turn {
    const turn = { root, at: this.stage.scheduler.now };
    this.ledger.turns.push(turn);
    return turn;
  }

  /** `onTimer`. Some hooks wait and some do not, and one that fails keeps its changes. */
  ring(name: string, { machine }: Server): Promise<void> | undefined {
    const { chance, scheduler, weather } = this.stage;
    const { groups, rings } = this.ledger;
    const ring: Ring = { at: scheduler.now, name, after: groups.length };
    const [turn, hooks] = [this.begin(chance.id()), this.hooks];
    rings.push(ring);
    weather.count("a timer rings");
    const end = () => {
      if (chance.odds(0.7)) this.change();
      // Work that is cut off is followed by a save or by `onResume`, before any other work.
      Object.assign(turn, { endedAt: scheduler.now, isWhole: hooks === this.hooks });
      if (weather.strikes("failing onTimer", 0.4)) throw new HookFailure("onTimer");
      ring.doneAfter = groups.length;
    };
    return chance.odds(0.5) ? void end() : machine.sleep(chance.pick([1, 20, 200])).then(end);
  }

  private newValue() {
    const { chance } = this.stage;
    const bytes = Buffer.alloc(chance.pick(VALUE_SIZES[this.settings.sizes]), chance.id());
    return chance.pick([() => new Uint8Array(bytes), () => String(bytes), () => ({ list: [String(bytes)] })])();
  }

  private changeTimer(group: Group) {
    const { chance, scheduler } = this.stage;
    const { timers } = this.session;
    const [name, inMs] = [chance.pick(TIMERS), chance.pick(WAITS_MS)];
    const how = chance.pick(["delete", "at", "inMs", "inMs", "inMs"]);
    if (how === "delete") timers.delete(name);
    else timers.set(name, how === "at" ? { at: Math.ceil(scheduler.now) + inMs } : { inMs });
    if (how === "inMs") group.waits = { [name]: inMs };
    group.changes[TIMER + name] = how === "delete" ? null : String(timers.get(name));
  }
}
