import * as z from "zod/mini";
import type { ErrorCode } from "./errors.ts";
import { id } from "./fields.ts";

/** `reader` is nobody's home: it serves the reads of all the others. */
export const functionNames = ["records", "nodes", "leases", "reader"] as const;
export type FunctionName = (typeof functionNames)[number];

/** The least grant that may call an operation. */
export type Access = "read" | "use" | "admin";

export interface Operation {
  summary: string;
  home: Exclude<FunctionName, "reader">;
  access: Access;
  /** A batch has the longer deadline. */
  batch?: true;
  input: z.ZodMiniObject;
  result: z.ZodMiniObject;
  refusals: readonly ErrorCode[];
}

/** An operation whose schemas are not built yet. A function needs only the inputs that it is sent, and so starts sooner. */
export interface Definition extends Omit<Operation, "input" | "result"> {
  input(): z.ZodMiniObject;
  result(): z.ZodMiniObject;
}

/** Each schema is built when it is first asked for. */
export function defined(definition: Definition): Operation {
  const [input, result] = [z.util.cached(definition.input), z.util.cached(definition.result)];
  return {
    ...definition,
    get input() {
      return input.value;
    },
    get result() {
      return result.value;
    },
  };
}

type Shape = z.core.$ZodLooseShape;
const requestId = z.optional(id);

export function input<Fields extends Shape>(
  fields: Fields,
): z.ZodMiniObject<Fields & { requestId: typeof requestId }, z.core.$strict> {
  return z.strictObject({ ...fields, requestId });
}

export function result<Fields extends Shape>(fields: Fields): z.ZodMiniObject<Fields & { now: z.ZodMiniNumber }> {
  return z.object({ ...fields, now: z.int() });
}

export const cursor = z.optional(z.string());
