/** What `tenure check` reaches, and how it meets an account whose Lambda concurrency is low. */
import { PassThrough } from "node:stream";
import { text } from "node:stream/consumers";
import { expect } from "vitest";
import { startLocalStack } from "../../infra/local/index.ts";
import { runProgram } from "../../infra/tools/cli/program.ts";
import { Proof, proofSteps } from "../../infra/tools/operator/proof.ts";
import { TenureError } from "../../shared/contract/errors.ts";
import { functionFor, operationNames } from "../../shared/contract/operations.ts";
import type { TableRequest } from "../support/proxy.ts";
import { permissionsNeeded } from "../support/table-check.ts";
import { tour } from "../support/tour.ts";
import { always, throttle, Wire } from "../support/wire.ts";
import { test } from "../support/world.ts";

/** A ticket's attributes are named for it. */
const general = (expression: string) => expression.replace(/_[\da-f]{20}/g, "_").replace(/\.#\w+/g, ".*");

/** Each permission that was used, and each comparison or function of an expression, with the attribute that it is about. */
function kindsOf(requests: TableRequest[]) {
  const kinds = requests.flatMap(({ by, action, body }) => {
    const all = [body.ConditionExpression, body.KeyConditionExpression, body.UpdateExpression].join(" ");
    const clauses = general(all).match(/\w+\(#[\w.*]+|#[\w.*]+ (<=?|>=?|BETWEEN)|\b(NOT|REMOVE)\b| [-+] /g) ?? [];
    const equalities = general(body.ConditionExpression ?? "").match(/#[\w.*]+ =/g) ?? [];
    const writes = Object.values(action === "BatchWriteItem" ? body.RequestItems : {}).flat();
    return permissionsNeeded(action, body).flatMap((needed) => [
      `${by}: ${needed}`,
      ...[...clauses, ...equalities, ...writes.flatMap(Object.keys)].map((clause) => `${needed}: ${clause}`),
    ]);
  });
  return new Set(kinds);
}

test("the proof calls every operation, and makes each kind of table request and condition", async ({ world }) => {
  const routed = Object.fromEntries(
    Object.keys(world.handlers).map((name) => [name, (event) => world.handlers[functionFor(event.operation)](event)]),
  );
  const sizes = { text: (label) => label, amount: () => 3, additionalKeys: ["shared"], attributes: { a: "b" } };
  // The tour repeats each read through its home function, to which no route leads.
  await tour({ ...world, handlers: routed }, sizes);
  const possible = kindsOf(world.proxy.requests.splice(0));

  const called = new Set();
  const proof = new Proof({
    async call(operation, input) {
      called.add(operation);
      // The first is a slow start, which makes the owner late.
      if (operation === "getConfig" || operation === "tryAdoptRecord") world.clock.advance(2000);
      const { result, error } = await routed.records({ operation, input });
      return result ?? Promise.reject(new TenureError(error.code, error.message));
    },
  });
  for (const step of [...Object.values(proofSteps), "cleanUp"]) await proof[step]();
  const made = kindsOf(world.proxy.requests);
  expect({
    operations: operationNames.filter((name) => !called.has(name)),
    kinds: [...possible].filter((kind) => !made.has(kind)).sort(),
  }).toEqual({ operations: [], kinds: [] });
});

/** Lambda's limit: the calls that it lets in keep their places until the rest of their round of 40 has arrived. */
function limitOf(concurrency: number, refuse) {
  const waiting = [];
  return async (deliver) => {
    const isLetIn = waiting.length < concurrency;
    const roundIsIn = new Promise((resolve) => waiting.push(resolve));
    if (waiting.length === 40) for (const resolve of waiting.splice(0)) resolve();
    return isLetIn ? roundIsIn.then(deliver) : refuse();
  };
}

const answer = (status: number, message: string) => async () => ({ status, body: JSON.stringify({ message }) });
const RAISE = /FAILED +concurrency +30 of 40 .*request-service-quota-increase --service-code lambda/;

test.concurrent.for([
  ["Lambda's limit of 10 over HTTP", "--url", limitOf(10, answer(503, "Service Unavailable")), 69, RAISE],
  ["Lambda's limit of 10 by direct invoke", "--endpoint", limitOf(10, throttle), 69, RAISE],
  ["a route's throttle", "--url", limitOf(10, answer(429, "Too Many Requests")), 0, /ok +concurrency .*answered 429/],
] as const)("[slow] check tells of %s", async ([, flag, limit, code, words], { expect, onTestFinished }) => {
  const stack = await startLocalStack({ clockSkewMs: 0 });
  const wire = await new Wire(stack.url).start();
  onTestFinished(() => stack.close());
  onTestFinished(() => wire.close());
  wire.inject(({ operation, input }) => operation === "retrieveRecord" && !input.history, limit, always);
  const [stdout, stderr] = [new PassThrough(), new PassThrough().resume()];
  const printed = text(stdout);
  const exitCode = await runProgram(["check", flag, wire.url], { stdout, stderr, env: {} });
  stdout.end();
  expect([exitCode, await printed]).toEqual([code, expect.stringMatching(words)]);
});
