/** Storage against a plain Map, with seeded operations, faults and changes of owner. Afterwards no item is left unnamed. */
import fc from "fast-check";
import { expect } from "vitest";
import { Contents, valueId } from "../../shared/client/storage/contents.ts";
import { entryOf, openTail, unpack } from "../../shared/client/storage/format.ts";
import { Layout } from "../../shared/client/storage/layout.ts";
import { limits } from "../../shared/contract/limits.ts";
import { runsIn } from "../../shared/server/store/storage-writes.ts";
import { durable, itemsOf } from "../support/durable.ts";
import { HOUR_MS, httpTest as test } from "../support/fleet.ts";
import { loseReply, loseRequest } from "../support/wire.ts";

const sorted = (map, prefix = "") =>
  [...map].filter(([name]) => name.startsWith(prefix)).sort(([a], [b]) => (a < b ? -1 : 1));
const weighted = (...pairs) => fc.oneof(...pairs.map(([weight, arbitrary]) => ({ weight, arbitrary })));
const names = fc.tuple(fc.constantFrom("a", "a/", "é"), fc.nat(40)).map((parts) => parts.join(""));
const sizes = weighted([200, fc.nat(300)], [6, fc.nat(20_000)], [1, fc.nat(600_000)]);
const changes = fc.array(fc.record({ name: names, size: fc.option(sizes, { freq: 4 }), isBytes: fc.boolean() }), {
  minLength: 1,
  maxLength: 4,
});

test.for([
  ["[slow]", 1],
  ["[scale]", 2],
])("%s seed %i", async ([, seed], { fleet }) => {
  const events = weighted(
    [150, fc.constant("none")],
    [6, fc.constantFrom("lazy", "lost reply", "lost request")],
    [2, fc.constantFrom("move", "crash", "release")],
  );
  const model = new Map();
  let owner = await durable(fleet, "0");
  for (const [step, [edits, event]] of fc.sample(fc.tuple(changes, events), { seed, numRuns: 300 }).entries()) {
    if (event.startsWith("lost"))
      owner.wire.inject(
        ({ operation }) => /commitStorage|writeParts/.test(operation),
        event === "lost reply" ? loseReply() : loseRequest,
      );
    const work = owner.run("k", ({ storage }) => {
      for (const { name, size, isBytes } of edits) {
        const value = isBytes && size < 2000 ? new Uint8Array(size).fill(step) : `${step}`.padEnd(size);
        if (size === null) expect(storage.delete(name)).toBe(model.delete(name));
        else storage.set(name, model.set(name, value).get(name), { lazy: event === "lazy" });
      }
      if (step % 5 === 0)
        expect(storage.entries(edits[0].name.slice(0, 2))).toEqual(sorted(model, edits[0].name.slice(0, 2)));
      return event === "crash" && storage.flush();
    });
    await fleet.run(work);
    if (event === "release") await owner.run("k", (session) => session.release());
    if (event === "crash" || event === "move") {
      const next = await durable(fleet, `${step}`);
      if (event === "crash") owner.crash();
      else await fleet.run(owner.node.drain());
      await fleet.advanceUntil(() => next.sessions.size === 1);
      owner = next;
      expect(await owner.all("k")).toEqual(Object.fromEntries(model));
    }
  }
  await fleet.run(owner.node.leave());
  const tidier = await durable(fleet, "tidier", {}, { heartbeatTimeoutMs: HOUR_MS });
  await fleet.advance(3 * HOUR_MS);
  expect((await tidier.tenure.readStorage("k")).entries()).toEqual(sorted(model));
  const runs = runsIn((await itemsOf(fleet, "r#"))[0].runs);
  const isNamed = ({ pk }) => runs.some(({ id }) => `${pk}.`.startsWith(`${id}.`, 24));
  expect((await itemsOf(fleet, "p#", "g#")).filter((item) => !isNamed(item)).map(({ pk }) => pk)).toEqual([]);
  await tidier.tenure.deleteRecord("k");
  await fleet.advance(HOUR_MS);
  expect([runs.length > 0, await itemsOf(fleet, "p#", "g#"), tidier.errors]).toEqual([true, [], []]);
});

/** With no service, so that it can make enough commits to reach every kind of merge. */
test.for(["finish", "linger", "fail"])("every version that the layout cuts reads back, when merges %s", (merges) => {
  const [contents, parts] = [new Contents(), new Map()];
  const layout = new Layout(contents, 1);
  function write({ run, first, data }) {
    for (let at = 0; at < data.length; at += limits.partBytes) {
      const id = `${run}.${first + at / limits.partBytes}`;
      if (parts.has(id)) throw new Error(`${id} was written twice`);
      parts.set(id, data.subarray(at, at + limits.partBytes));
    }
  }
  let mostRuns = 0;
  for (const [step, edits] of fc.sample(changes, { seed: 3, numRuns: 6000 }).entries()) {
    const ids = edits.map(({ name }) => valueId(`${name}/${step % 7}`));
    for (const [place, { size }] of edits.entries())
      contents.apply(
        ids[place],
        entryOf(ids[place], size === null ? undefined : `${step}`.padEnd(merges === "fail" ? size % 999 : size)),
      );
    const { runs, tail, upload } = layout.cut(new Set(ids));
    if (upload) write(upload);
    const begun = layout.beginMerge();
    if (begun) write(begun.upload);
    if (merges === "fail") layout.abandonMerge();
    else if (layout.merge && (merges === "finish" || step % 150 === 0)) layout.merge.isWritten = true;
    mostRuns = Math.max(mostRuns, runs.length);
    if (step % 97 !== 0) continue;
    const read = new Contents();
    const bytes = runs.flatMap((run) => Array.from({ length: run.parts }, (_, n) => parts.get(`${run.id}.${n}`)));
    for (const [id, entry] of unpack(Buffer.concat([...bytes, openTail(runs, tail)]))) read.apply(id, entry);
    const differs = [...contents.values].find(([name, { value }]) => read.values.get(name)?.value !== value);
    expect([differs, read.bytes]).toEqual([undefined, contents.bytes]);
  }
  expect(mostRuns).toBeGreaterThan(2);
  expect(mostRuns).toBeLessThanOrEqual(merges === "fail" ? limits.runs : 12);
});
