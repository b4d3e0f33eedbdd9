/** A session as one line of an export. docs/cli.md describes the format. */
import * as z from "zod/mini";
import { Contents, timerId, valueId } from "../../../shared/client/storage/contents.ts";
import { fromJsonForm, toJsonForm } from "../../../shared/client/storage/json-form.ts";
import { requireName } from "../../../shared/client/storage/storage.ts";
import { encode } from "../../../shared/client/storage/values.ts";
import { quote, TenureError } from "../../../shared/contract/errors.ts";
import { content, id, isObject, key } from "../../../shared/contract/fields.ts";
import { NEVER } from "../../../shared/contract/limits.ts";
import { parseFields } from "../../../shared/contract/parse.ts";
import type { OwnershipRecord } from "../../../shared/contract/shapes.ts";

export interface Archived extends Pick<OwnershipRecord, "primaryKey" | "additionalKeys" | "attributes"> {
  cluster: string | undefined;
  sequence: number | undefined;
  contents: Contents;
}

const byName = z.optional(z.custom<Record<string, unknown>>(isObject, { error: "must be an object" }));
const { additionalKeys, attributes, sequence } = content;
const line = z.object({
  key,
  cluster: z.optional(id),
  additionalKeys,
  attributes,
  sequence,
  storage: byName,
  timers: byName,
});

const objectOf = (fields: [string, string][]): string =>
  `{${fields.map(([name, json]) => `${JSON.stringify(name)}:${json}`).join(",")}}`;

/** JSON values go as the text that they are stored in, so nothing is changed by being read and written again. */
export function lineOf({ primaryKey, cluster, sequence, additionalKeys, attributes, contents }: Archived): string {
  const values = [...contents.values.keys()].sort().map((name): [string, string] => {
    const value = contents.values.get(name)?.value;
    if (typeof value !== "string") return [name, JSON.stringify(toJsonForm(value))];
    const parsed = value.startsWith('{"$') ? JSON.parse(value) : undefined;
    return [name, toJsonForm(parsed) === parsed ? value : `{"$json":${value}}`];
  });
  const timers = [...contents.times()].map(([name, at]): [string, string] => [name, String(at)]).sort();
  const record = JSON.stringify({ key: primaryKey, cluster, sequence, additionalKeys, attributes });
  return `${record.slice(0, -1)},"timers":${objectOf(timers)},"storage":${objectOf(values)}}`;
}

/** It throws at whatever could not be stored. */
export function parseLine(text: string): Archived {
  const {
    key,
    cluster,
    sequence,
    additionalKeys = [],
    attributes = {},
    storage = {},
    timers = {},
  } = parseFields("a session", line, JSON.parse(text));
  const contents = new Contents();
  for (const [name, form] of Object.entries(storage))
    contents.set(valueId(requireName(name)), encode(name, fromJsonForm(name, form)));
  for (const [name, at] of Object.entries(timers)) {
    if (!Number.isInteger(at) || Number(at) < 0 || Number(at) > NEVER)
      throw new TenureError("INVALID_INPUT", `the timer ${quote(name)} must be a time in epoch milliseconds`);
    contents.set(timerId(requireName(name)), String(at));
  }
  return { primaryKey: key, cluster, sequence, additionalKeys, attributes, contents };
}
