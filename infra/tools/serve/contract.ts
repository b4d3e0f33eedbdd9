/** The local API and the hooks. Their checks and their OpenAPI document both come from here. */
import * as z from "zod/mini";
import { wireError } from "../../../shared/contract/errors.ts";
import { flag, isObject, key, prefixOf } from "../../../shared/contract/fields.ts";
import { limits } from "../../../shared/contract/limits.ts";

/** All of a session's storage as base64, and some more. */
export const LOCAL_BODY_BYTES = 96 * 2 ** 20;

const described = z.registry<z.core.JSONSchema.JSONSchema & Record<string, unknown>>();

/** Checked by hand, because `z.record` silently drops a name of `__proto__`. */
function byName(each: z.core.JSONSchema.JSONSchema, description: string): z.ZodMiniType<Record<string, unknown>> {
  const schema = z.custom<Record<string, unknown>>(isObject, { error: "must be an object" });
  return schema.register(described, { type: "object", additionalProperties: each, description });
}

const BYTES =
  'Any JSON. Bytes are a whole value of the form {"$bytes": base64}. JSON that is an object whose only field is $bytes or $json goes inside {"$json": …}.';
const values = byName({ description: BYTES }, "Values by name.");
const only = (name: string): z.core.JSONSchema.JSONSchema => ({
  type: "object",
  required: [name],
  properties: { [name]: { type: "number" } },
  additionalProperties: false,
});
const times = byName(
  { anyOf: [only("inMs"), only("at"), { type: "null" }] },
  "A wait, a time in epoch milliseconds, or null to delete.",
);
const names = z.array(key, { error: "must be an array of names" });
const tokenError = "must be the number in Tenure-Token";
const token = z.union([z.int(), z.string().check(z.regex(/^\d{1,16}$/))], { error: tokenError });
const session = { key: z.string({ error: "must be the session's key, as text" }), token };

export const localCalls = {
  read: {
    summary: "Read the values with these names, or with this prefix, or else all. One that is absent is left out.",
    input: z.strictObject({ ...session, names: z.optional(names), prefix: z.optional(prefixOf(limits.keyBytes)) }),
    result: z.object({ values, timers: byName({ type: "integer" }, "Each timer's time, in epoch milliseconds.") }),
  },
  write: {
    summary:
      "Make these changes, all or none. The session's replies wait until they are stored, and with flush this one does.",
    input: z.strictObject({
      ...session,
      set: z.optional(values),
      delete: z.optional(names),
      timers: z.optional(times),
      lazy: flag,
      flush: flag,
    }),
    result: z.object({}),
  },
  end: {
    summary: "End the session, and delete all that it has stored.",
    input: z.strictObject(session),
    result: z.object({}),
  },
};
export type LocalName = keyof typeof localCalls;
export type LocalInput<Name extends LocalName> = z.output<(typeof localCalls)[Name]["input"]>;

const told = { key: z.string(), token: z.int() };
const hooks = {
  arrive: ["The session is about to run here. For a new one, 404 refuses it.", { isNew: z.boolean() }],
  save: ["The session is about to move, go idle or meet an outage. Write whatever is only in memory.", {}],
  lost: [
    "The session has gone from here. Drop whatever is in memory.",
    { reason: z.enum(["move", "idle", "end", "outage", "takeover", "close"]) },
  ],
  timer: ["A timer is due. Unless the answer is 2xx, it is tried again.", { name: z.string() }],
} as const;
export type HookName = keyof typeof hooks;

function json(schema: z.ZodMiniType): object {
  const { $schema: _, ...plain } = z.toJSONSchema(schema, { io: "input", unrepresentable: "any", metadata: described });
  return { content: { "application/json": { schema: plain } } };
}

export function localOpenApi(): object {
  const failure = (description: string): object => ({ description, ...json(z.object({ error: wireError })) });
  const failures = {
    400: failure("The message names the cause. Nothing was changed."),
    403: failure("The URL lacks the secret."),
    409: failure("The session is not here under that token. Nothing was changed."),
    413: failure("The body is over 96 MiB, or the session would pass a limit. Nothing was changed."),
    504: failure("A flush or an end may not have been stored."),
  };
  const header = (name: string, description: string): object => ({
    name,
    description,
    in: "header",
    required: true,
    schema: { type: "string" },
  });
  const parameters = [
    header("Tenure-Key", "The key, percent-encoded."),
    header("Tenure-Token", "The token."),
    header("Tenure-Secret", "The last segment of TENURE_LOCAL."),
  ];
  const paths = Object.entries(localCalls).map(([name, { summary, input, result }]) => {
    const responses = { 200: { description: "Done.", ...json(result) }, ...failures };
    return [
      `/${name}`,
      { post: { operationId: name, summary, requestBody: { required: true, ...json(input) }, responses } },
    ];
  });
  const webhooks = Object.entries(hooks).map(([name, [summary, fields]]) => {
    const requestBody = { required: true, ...json(z.object({ ...told, ...fields })) };
    return [name, { post: { summary, parameters, requestBody, responses: { "2XX": { description: "Done." } } } }];
  });
  const description =
    "Paths are under TENURE_LOCAL. So is every operation of Tenure's own API, at /v1/<operation>, signed for you. Each hook is posted under the path that --hooks gives.";
  return {
    openapi: "3.1.0",
    info: { title: "Tenure's local API and hooks", version: "1", description },
    paths: Object.fromEntries(paths),
    webhooks: Object.fromEntries(webhooks),
  };
}
