/** The connections from a peer to one owner, set up so that whatever the owner replies can be read. */
import * as http from "node:http";
import * as https from "node:https";
import { isIP } from "node:net";
import type { Duplex } from "node:stream";
import type { SecureContextOptions } from "node:tls";

/** Under Node's own five seconds, so that the owner does not close a connection just as it is reused. */
const IDLE_CONNECTION_MS = 4000;
/** Node sends a head of any size, and by default reads only 16 KiB. This is past what any browser takes. */
const REPLY_HEAD_BYTES = 1024 * 1024;

/** Certificates for reaching owners whose URIs are `https:`. */
export type OwnerTls = Pick<SecureContextOptions, "ca" | "cert" | "key" | "passphrase" | "pfx">;
export type Requester = (method: string | undefined, path: string, headers: string[]) => http.ClientRequest;

type Written = (error?: Error | null) => void;

/**
 * An owner can reply and close before it has read an upload. The next write then fails, and Node would destroy the socket
 * with the reply unread. So a write's failure waits until all that had arrived has been read.
 */
function readingToTheEnd(socket: Duplex): Duplex {
  const { _write: write, _writev: writeAll } = socket;
  function afterReading(done: Written): Written {
    return (error) => (error && socket.readable ? socket.once("end", () => done(error)) : done(error));
  }
  socket._write = (chunk, encoding, done) => write.call(socket, chunk, encoding, afterReading(done));
  socket._writev = writeAll && ((chunks, done) => writeAll.call(socket, chunks, afterReading(done)));
  return socket;
}

export class Connections {
  private readonly agents = new Map<unknown, http.Agent>();

  constructor(private readonly tls: OwnerTls | undefined) {}

  to(url: URL): Requester {
    const protocol = url.protocol === "https:" ? https : http;
    const host = url.hostname.replace(/^\[|\]$/g, "");
    // The certificate is checked against the URI. `Host` is the client's, and names the public site.
    const servername = isIP(host) ? "" : host;
    const base = url.pathname.replace(/\/$/, "");
    const agent = this.agentFor(protocol);
    return (method, path, headers) => {
      const request = protocol.request({
        host,
        port: url.port,
        servername,
        agent,
        maxHeaderSize: REPLY_HEAD_BYTES,
        method,
        path: base + path,
        headers: headers as never,
      });
      request.maxHeadersCount = 0;
      return request;
    };
  }

  closeIdle(): void {
    for (const agent of this.agents.values())
      for (const socket of Object.values(agent.freeSockets).flat()) socket?.destroy();
  }

  private agentFor(protocol: typeof http | typeof https): http.Agent {
    const known = this.agents.get(protocol);
    if (known) return known;
    const agent: http.Agent = new protocol.Agent({ keepAlive: true, timeout: IDLE_CONNECTION_MS, ...this.tls });
    const create = Reflect.get(agent, "createConnection") as (...given: unknown[]) => Duplex;
    // Node sends a head that has `Expect` in the socket's default encoding, and UTF-8 would change its bytes.
    const createConnection = (...given: unknown[]): Duplex =>
      readingToTheEnd(create.apply(agent, given)).setDefaultEncoding("latin1");
    Object.assign(agent, { createConnection });
    this.agents.set(protocol, agent);
    return agent;
  }
}
