/** The embedded stand-in for DynamoDB: dynalite, kept from ending the process that it runs in. */
import type { IncomingMessage, RequestListener, ServerResponse } from "node:http";
import { promisify } from "node:util";
import dynalite from "dynalite";
import type { Connection } from "../../shared/server/store/client.ts";
import { isFromForeignPage, listenOnLoopback } from "../loopback/loopback.ts";
import { holdDataFolder } from "./data-folder.ts";
import { InFlight } from "./in-flight.ts";
import { inProcess } from "./in-process.ts";
import "./parse-once.ts";

export interface EngineOptions {
  /** Default: in memory. */
  dataDir?: string;
}

export interface Engine {
  endpoint: string;
  /** The quickest way there from this process. */
  connection: Connection;
  close(): Promise<void>;
}

/** Everything is explicit, so that the SDK never looks for a Region or for credentials, on disk or on the network. */
export function localConnection(endpoint: string): Connection {
  return { endpoint, region: "us-east-1", credentials: { accessKeyId: "local", secretAccessKey: "local" } };
}

export async function startEngine({ dataDir }: EngineOptions = {}): Promise<Engine> {
  const folder = dataDir === undefined ? undefined : await holdDataFolder(dataDir);
  // A table whose process is killed while it is CREATING stays so for good.
  const server = dynalite({ path: folder?.tablesPath, createTableMs: 0, deleteTableMs: 0 });
  const serve = server.listeners("request")[0] as RequestListener;
  const inFlight = new InFlight();

  server.removeAllListeners("request").on("request", (request, response) => {
    if (isFromForeignPage(request.headers)) return void response.writeHead(403).end();
    inFlight.add(dealtWith(request, response));
    serve(request, response);
    // dynalite's listener throws when the client hangs up. With no listener, Node drops the request quietly.
    request.removeAllListeners("error");
  });

  async function close(): Promise<void> {
    server.on("connection", (socket) => socket.destroy()).closeAllConnections();
    // dynalite throws if its database closes between two steps of a request.
    await inFlight.finished();
    await promisify(server.close.bind(server))();
    await folder?.release();
  }

  let closed: Promise<void> | undefined;
  const endpoint = await listenOnLoopback(server, 0);
  return {
    endpoint,
    connection: inProcess(localConnection(endpoint), serve, inFlight),
    close: () => (closed ??= close()),
  };
}

/** dynalite carries on with a request whose client has gone, and then no event marks its reply: only `end` does. */
function dealtWith(request: IncomingMessage, response: ServerResponse): Promise<void> {
  return new Promise((resolve) => {
    const end = response.end.bind(response);
    response.end = ((...reply: Parameters<typeof end>) => {
      resolve();
      return end(...reply);
    }) as typeof end;
    request.once("close", () => {
      if (!request.readableEnded) resolve();
    });
  });
}
