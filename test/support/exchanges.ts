/**
 * Seeded exchanges of raw bytes, with what arrives at each end, for comparing two ways to one server.
 *
 * "When" is tested without a clock. Each side sends its next part only after the other has seen the last, so anything
 * that the peer holds back is a deadlock.
 */
import { once } from "node:events";
import { request as httpRequest } from "node:http";
import { connect } from "node:net";
import { Duplex } from "node:stream";
import fc from "fast-check";

const PER_HOP = /^(connection|keep-alive|transfer-encoding|content-length|x-forwarded-.*|tenure-.*)$/i;

const headers = fc.array(
  fc.tuple(
    fc.constantFrom("X-One", "x-one", "Set-Cookie", "Cookie", "__proto__", "Content-Type", "ETag", "Via", "x_!#$"),
    fc.constantFrom("", "a", "a, b", '"q\\"', "\xe9\xff", "x".repeat(2000), "a\tb"),
  ),
  { maxLength: 5 },
);
const parts = fc.array(fc.constantFrom("a", "\0\xff\r\n", "0\r\n\r\n", "big".repeat(30_000)), { maxLength: 3 });
export const scripts = fc.record({
  version: fc.constantFrom("1.1", "1.1", "1.0"),
  method: fc.constantFrom("GET", "POST", "PUT", "DELETE", "HEAD", "OPTIONS", "PATCH"),
  target: fc.constantFrom("/k", "/k?a=1&a=2", "//k/../%2e%2E/%ff", "/k?{}|^`", "/k;x#y"),
  kind: fc.constantFrom("bodiless", "sized", "chunked", "chunked", "upgrade"),
  expects: fc.boolean(),
  sent: fc.record({ headers, parts, trailers: headers }),
  reply: fc.record({ headers, parts, trailers: headers }),
  status: fc.constantFrom(200, 200, 201, 204, 304, 404, 500, 799),
  reason: fc.constantFrom("OK", "Fine by me", "\xe9"),
  hints: fc.boolean(),
  hangUp: fc.constantFrom("nobody", "nobody", "nobody", "client", "owner"),
});

const endToEnd = (raw: string[]) => raw.filter((_, at) => !PER_HOP.test(raw[at - (at % 2)]));
const lines = (pairs: string[][]) => pairs.map(([name, value]) => `${name}: ${value}\r\n`).join("");

/** What one end has received. */
class Seen {
  facts: Record<string, unknown> = {};
  body = "";
  isOver = false;
  private wake = () => {};

  follow(stream) {
    stream.on("data", (bytes) => this.note(() => (this.body += bytes.toString("latin1"))));
    stream.on("error", () => {}).on("close", () => this.note(() => (this.isOver = true)));
    stream.on("end", () => this.note(() => (this.facts.trailers = stream.rawTrailers ?? [])));
  }

  note(change: () => unknown) {
    change();
    this.wake();
  }

  async has(isThere: () => unknown) {
    while (!isThere()) await new Promise<void>((resolve) => (this.wake = resolve));
  }
}

function headOf({ method, target, version, kind, expects, sent }) {
  const framing = {
    bodiless: "",
    sized: `Content-Length: ${sent.parts.join("").length}\r\n`,
    chunked: "Transfer-Encoding: chunked\r\n",
    upgrade: "Upgrade: raw\r\n",
  }[kind];
  const connection = `Connection: ${kind === "upgrade" ? "Upgrade" : "keep-alive"}\r\n`;
  const expectation = expects ? "Expect: 100-continue\r\n" : "";
  return `${method} ${target} HTTP/${version}\r\nHost: h\r\n${connection}${framing}${lines(sent.headers)}${expectation}\r\n`;
}

/** Sends the head as raw bytes, and has Node's own parser read the reply. */
function startClient(port: number, script) {
  const socket = connect(port, "127.0.0.1").on("error", () => {});
  const seen = new Seen();
  const interim: number[] = [];
  const readOnly = new Duplex({ read() {}, write: (_bytes, _encoding, done) => done() });
  socket.on("data", (bytes) => readOnly.push(bytes)).on("close", () => readOnly.push(null));
  const begun = (reply, stream) => {
    const { statusCode, statusMessage, rawHeaders } = reply;
    seen.note(() => Object.assign(seen.facts, { statusCode, statusMessage, interim, headers: endToEnd(rawHeaders) }));
    seen.follow(stream);
  };
  httpRequest({ method: script.method, createConnection: () => readOnly })
    .on("information", ({ statusCode }) => interim.push(statusCode))
    .on("response", (reply) => begun(reply, reply))
    .on("upgrade", (reply, stream, head) => {
      stream.unshift(head);
      begun(
        reply,
        stream.on("end", () => stream.destroy()),
      );
    })
    .on("error", () => {})
    .end();
  socket.write(headOf(script), "latin1");
  return { socket, seen };
}

export async function play(owner, port: number, script) {
  const { kind, sent, reply, hangUp } = script;
  const arrival = once(owner, "exchange");
  const { socket, seen: atClient } = startClient(port, script);
  const [request, out] = await arrival;
  const atOwner = new Seen();
  // An expectation is met by the first server that sees it.
  const rawHeaders = request.rawHeaders.filter((text) => !/^(Expect|100-continue)$/.test(text));
  const pairs = endToEnd(rawHeaders);
  Object.assign(atOwner.facts, { method: request.method, url: request.url, headers: pairs });
  atOwner.follow(kind === "upgrade" ? out : request);
  const ownerClosed = once(
    out.on("error", () => {}),
    "close",
  ).catch(() => {});

  const hasBody = kind === "upgrade" || (script.method !== "HEAD" && ![204, 304].includes(script.status));
  if (kind === "upgrade") {
    out.on("end", () => out.destroy());
    out.write(`HTTP/1.1 101 Go\r\nUpgrade: raw\r\nConnection: Upgrade\r\n${lines(reply.headers)}\r\n`, "latin1");
  } else {
    if (script.hints && script.version === "1.1") out.writeEarlyHints({ link: "</a>; rel=preload" });
    out.sendDate = false;
    out.writeHead(script.status, script.reason, reply.headers.flat());
    if (hasBody) out.write("", "latin1");
  }
  if (hasBody) await atClient.has(() => atClient.facts.statusCode);

  let [up, down] = ["", ""];
  for (let turn = 0; turn < 3; turn++) {
    const [part, answer] = [kind === "bodiless" ? undefined : sent.parts[turn], hasBody && reply.parts[turn]];
    if (part) socket.write(kind === "chunked" ? `${part.length.toString(16)}\r\n${part}\r\n` : part, "latin1");
    up += part ?? "";
    await atOwner.has(() => atOwner.body === up);
    if (answer) out.write(answer, "latin1");
    down += answer || "";
    await atClient.has(() => atClient.body === down);
  }

  if (hasBody && hangUp === "client") socket.destroy();
  else if (hasBody && hangUp === "owner") out.destroy();
  else {
    if (kind === "chunked") socket.write(`0\r\n${lines(sent.trailers)}\r\n`, "latin1");
    if (kind !== "upgrade") await atOwner.has(() => atOwner.facts.trailers);
    if (kind !== "upgrade" && reply.trailers.length > 0) out.addTrailers(reply.trailers);
    out.end();
  }
  await Promise.all([atClient.has(() => atClient.isOver), ownerClosed]);
  socket.destroy();
  // Whether a body-less request has been read to its end by now depends on nothing that the peer does.
  if (hangUp !== "nobody") atOwner.facts.trailers = undefined;
  return { owner: atOwner.facts, client: atClient.facts };
}

/** What HTTP does not allow is left out. */
export function legal(script) {
  const isOld = script.version === "1.0";
  const kind = isOld && script.kind !== "bodiless" ? "sized" : script.kind;
  const method = kind === "upgrade" ? "GET" : script.method;
  return { ...script, kind, method, expects: script.expects && !isOld && ["sized", "chunked"].includes(kind) };
}
