/** Storage as bytes: a series of entries, of which the last for each ID counts. docs/storage-format.md describes it. */
import { crc32 } from "node:zlib";
import type { Run } from "../../contract/storage-fields.ts";
import type { Encoded } from "./values.ts";

const kinds = { json: 1, bytes: 2, deleted: 3 } as const;
/** The kind, and the lengths of the ID and the value. */
const HEADER_BYTES = 7;
export const CHECKSUM_BYTES = 4;

export interface Entry {
  /** Nothing, for a deletion. */
  readonly value: Encoded | undefined;
  /** What it takes in a run. */
  readonly bytes: number;
}

export function entryOf(id: string, value: Encoded | undefined): Entry {
  return { value, bytes: HEADER_BYTES + Buffer.byteLength(id) + Buffer.byteLength(value ?? "") };
}

export function bytesOf(entries: ReadonlyMap<string, Entry>): number {
  let total = 0;
  for (const { bytes } of entries.values()) total += bytes;
  return total;
}

export function pack(entries: ReadonlyMap<string, Entry>): Buffer {
  const packed = Buffer.allocUnsafe(bytesOf(entries));
  let at = 0;
  for (const [id, { value, bytes }] of entries) {
    const idBytes = packed.write(id, at + HEADER_BYTES);
    const valueAt = at + HEADER_BYTES + idBytes;
    packed[at] = value === undefined ? kinds.deleted : typeof value === "string" ? kinds.json : kinds.bytes;
    packed.writeUInt16BE(idBytes, at + 1);
    packed.writeUInt32BE(at + bytes - valueAt, at + 3);
    if (typeof value === "string") packed.write(value, valueAt);
    else if (value) packed.set(value, valueAt);
    at += bytes;
  }
  return packed;
}

/** For bytes whose checksum is right. No value keeps hold of them. */
export function* unpack(packed: Buffer): Generator<[id: string, entry: Entry]> {
  for (let at = 0; at < packed.length; ) {
    const kind = packed[at];
    const valueAt = at + HEADER_BYTES + packed.readUInt16BE(at + 1);
    const end = valueAt + packed.readUInt32BE(at + 3);
    if (kind !== kinds.json && kind !== kinds.bytes && kind !== kinds.deleted)
      throw new Error(`an entry is of kind ${kind}, which only a later release can read`);
    const raw = packed.subarray(valueAt, end);
    const value = kind === kinds.json ? raw.toString() : kind === kinds.bytes ? new Uint8Array(raw) : undefined;
    yield [packed.toString("utf8", at + HEADER_BYTES, valueAt), { value, bytes: end - at }];
    at = end;
  }
}

/** It covers the list of runs too, so that the loss of one cannot pass for less storage. It leaves out their IDs, so that they can be copied. */
function checksumOf(runs: readonly Run[], entries: Buffer): number {
  return crc32(entries, crc32(`${runs.map(({ parts, bytes, checksum }) => [parts, bytes, checksum])};`));
}

export function packTail(runs: readonly Run[], entries: ReadonlyMap<string, Entry>): string {
  const tail = Buffer.concat([Buffer.alloc(CHECKSUM_BYTES), pack(entries)]);
  tail.writeUInt32BE(checksumOf(runs, tail.subarray(CHECKSUM_BYTES)));
  return tail.toString("base64");
}

/** The tail's entries, or nothing if it or the list of runs is damaged. */
export function openTail(runs: readonly Run[], base64: string): Buffer | undefined {
  const tail = Buffer.from(base64, "base64");
  const entries = tail.subarray(CHECKSUM_BYTES);
  return tail.length >= CHECKSUM_BYTES && tail.readUInt32BE() === checksumOf(runs, entries) ? entries : undefined;
}
