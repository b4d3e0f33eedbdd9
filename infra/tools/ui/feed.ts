/** Reads for the page. However many tabs show a view, and however often they ask, it costs the service the same. */
import { LRUCache } from "lru-cache";
import type { Calls } from "../../../shared/client/core/paging.ts";
import { Stopwatch } from "../../../shared/runtime/countdown.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import type { Reading, Readings } from "./protocol.ts";
import { createReaders, type Query } from "./readings.ts";

const SHORTEST_REST_MS = 1500;
/** A view that takes many calls is read less often, which keeps any open page under two calls a second. */
const REST_MS_PER_CALL = 600;
const REST_MS_PER_RECORD = 10;
/** So that the page soon says that the service is down. */
const CALL_TIMEOUT_MS = 5000;
/** A call that fails has made several attempts. */
const REST_AFTER_FAILURE_MS = 4000;
const VIEWS_KEPT = 32;

interface Read {
  outcome: PromiseSettledResult<unknown>;
  now: number;
  age: Stopwatch;
  restMs: number;
}

export class Feed {
  private readonly reads = new LRUCache<string, Promise<Read>>({ max: VIEWS_KEPT });

  private readonly readers = createReaders();

  constructor(private readonly calls: Calls) {}

  has(name: string): name is keyof Readings {
    return Object.hasOwn(this.readers, name);
  }

  async get(name: keyof Readings, query: Query): Promise<Reading<unknown>> {
    const id = JSON.stringify([name, query]);
    const known = this.reads.get(id);
    const last = await known;
    const isOld = !last || last.age.elapsedMs >= last.restMs;
    if (isOld && this.reads.get(id) === known) this.reads.set(id, this.read(name, query));
    const { outcome, now, age, restMs } = await (this.reads.get(id) ?? this.read(name, query));
    if (outcome.status === "rejected") throw outcome.reason;
    const ageMs = Math.round(age.elapsedMs);
    return { data: outcome.value, now: now + ageMs, ageMs, againInMs: Math.max(0, restMs - ageMs) };
  }

  /** After an action, the next look must show what it did. */
  forget(): void {
    this.reads.clear();
  }

  private async read(name: keyof Readings, query: Query): Promise<Read> {
    let [count, rows, now] = [0, 0, 0];
    const counted: Calls = {
      call: async (operation, input) => {
        count++;
        const options = { timeoutMs: CALL_TIMEOUT_MS };
        const result = await this.calls.call(operation, input, options);
        rows += (result as { records?: unknown[] }).records?.length ?? 0;
        now = (result as { now: number }).now;
        return result;
      },
    };
    const [outcome] = await Promise.allSettled([this.readers[name](counted, query)]);
    return {
      outcome,
      now,
      age: new Stopwatch(systemRuntime),
      restMs: Math.max(
        outcome.status === "rejected" ? REST_AFTER_FAILURE_MS : SHORTEST_REST_MS,
        count * REST_MS_PER_CALL,
        rows * REST_MS_PER_RECORD,
      ),
    };
  }
}
