import { quote, TenureError } from "../../contract/errors.ts";
import { isObject } from "../../contract/fields.ts";
import { checkBodySize, type Request } from "./request.ts";

const FORM = 'a direct invoke is { "operation": "…", "input": { … } }';

export function directRequest(event: unknown): Request {
  const fields = isObject(event) ? event : {};
  const { operation, input } = fields;
  return {
    // Lambda does not tell a function who invoked it. CloudTrail's data events do.
    caller: "direct invoke",
    operation: () => {
      if (typeof operation === "string") return operation;
      throw new TenureError("INVALID_INPUT", `operation must be a string: ${FORM}`);
    },
    input: () => {
      const stray = Object.keys(fields).find((field) => field !== "operation" && field !== "input");
      if (stray !== undefined) throw new TenureError("INVALID_INPUT", `${quote(stray)} is out of place: ${FORM}`);
      checkBodySize(sizeOf(input ?? {}));
      return input ?? {};
    },
    reply: (outcome) => outcome,
  };
}

function sizeOf(input: unknown): number {
  try {
    return Buffer.byteLength(JSON.stringify(input));
  } catch {
    throw new TenureError("INVALID_INPUT", "input is nested too deeply");
  }
}
