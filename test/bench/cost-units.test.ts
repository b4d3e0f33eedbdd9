import { expect, test } from "vitest";
import { tableDefinitions } from "../../shared/server/store/tables.ts";
import { indexUnits, readUnits, writeUnits } from "./cost-units.ts";

const sized = (bytes: number) => ({ pk: { S: "x".repeat(bytes - 2) } });
const ownedBy = (owner: string, note = "") => ({
  pk: { S: "r#a" },
  ownerPk: { S: owner },
  ownerSk: { S: "1" },
  note: { S: note },
});

test("a write is billed by the kilobyte, on the larger of the item before and after", () => {
  expect(writeUnits(undefined, undefined)).toBe(1);
  expect(writeUnits(undefined, sized(1024))).toBe(1);
  expect(writeUnits(sized(1025), sized(10))).toBe(2);
  expect(writeUnits(sized(10), sized(1025))).toBe(2);
});

test("bytes are billed as they are stored, and not as base64", () => {
  const holding = (bytes: number) => ({ data: { B: Buffer.alloc(bytes - 4).toString("base64") } });
  expect([1024, 1025].map((bytes) => writeUnits(undefined, holding(bytes)))).toEqual([1, 2]);
});

test("a read is billed by 4 KB of its items together, at half price if it is not consistent", () => {
  expect(readUnits([], true)).toBe(1);
  expect(readUnits([sized(2048), sized(2048)], true)).toBe(1);
  expect(readUnits([sized(4097)], true)).toBe(2);
  expect(readUnits([sized(4097)], false)).toBe(1);
});

test("an index entry costs one write to add or remove, two to move, and none to keep", () => {
  const units = (before, after) => indexUnits(tableDefinitions.records, before, after);
  expect(units(undefined, ownedBy("a", "x".repeat(5000)))).toBe(1);
  expect(units(ownedBy("a"), sized(10))).toBe(1);
  expect(units(ownedBy("a"), ownedBy("b"))).toBe(2);
  expect(units(ownedBy("a"), ownedBy("a", "changed"))).toBe(0);
});
