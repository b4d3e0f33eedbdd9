/** Makes one call, and another as soon as it is continued. With "function", it is a handler, and its server is the engine. */
import { localConnection } from "../../infra/local/engine.ts";
import { connect } from "../../shared/client/index.ts";
import * as lambda from "../../shared/client/lambda.ts";
import { createHandler } from "../../shared/server/handler/handler.ts";

const [kind, url, tables] = process.argv.slice(2);

function creator(): () => Promise<unknown> {
  if (kind === "function") {
    const settings = { tables: JSON.parse(tables), defaultTtlMs: 600_000, clockSkewMs: 0 };
    const handler = createHandler("records", { settings, connection: localConnection(url) });
    return async () => (await handler({ operation: "createRecord", input: { primaryKey: kind } })).error?.code;
  }
  const tenure = kind === "http" ? connect({ url }) : lambda.connect({ endpoint: url });
  return () =>
    tenure.createRecord(kind).then(
      ({ code }) => code,
      (error) => error.code,
    );
}

const create = creator();
await create();
await new Promise((resolve) => setTimeout(resolve, 10));
console.log("freezing");
// As on Lambda, the next call begins before the event loop has had a turn.
process.kill(process.pid, "SIGSTOP");
console.log(await create());
process.exit();
