/** nginx and HAProxy on loopback, set up in the usual ways. Each sends a request to the node that its `x-to` header names. */
import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { certificate } from "../support/certificate.ts";
import { TestProcess, temporaryFolder, until } from "../support/processes.ts";
import { listen } from "../support/sockets.ts";

type Place = { folder: string; port: number; owner: number; peer: number };

export interface FrontEnd {
  name: string;
  command(place: Place): string[];
  endsTls?: true;
  speaksHttp2?: true;
  /** It passes on upgrades, and a reply as it is written. */
  streams?: true;
}

function written(folder: string, name: string, content: string | Buffer) {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

function nginx(listening: string, proxying: string): FrontEnd["command"] {
  return ({ folder, port, owner, peer }) => {
    const scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((use) => `${use}_temp_path ${use};`);
    const config = `daemon off; master_process off; pid pid; events {}
      http {
        access_log off; ${scratch.join(" ")}
        client_max_body_size 0; large_client_header_buffers 4 32k; proxy_buffer_size 32k; proxy_buffers 8 32k;
        ssl_certificate tls.pem; ssl_certificate_key tls.pem;
        map $http_upgrade $connection_upgrade { default upgrade; "" ""; }
        upstream owner { server 127.0.0.1:${owner}; keepalive 4; }
        upstream peer { server 127.0.0.1:${peer}; keepalive 4; }
        server {
          listen 127.0.0.1:${port} ${listening};
          location / { proxy_pass http://$http_x_to; proxy_set_header X-To ""; proxy_set_header Host $host; ${proxying} }
        }
      }`;
    return ["nginx", "-e", "stderr", "-p", folder, "-c", written(folder, "nginx.conf", config)];
  };
}

function haproxy(binding: string, rules: string[], serving = ""): FrontEnd["command"] {
  return ({ folder, port, owner, peer }) => {
    const backends = Object.entries({ owner, peer }).flatMap(([name, to]) => [
      `backend ${name}`,
      "http-request del-header x-to",
      `server ${name} 127.0.0.1:${to} ${serving}`,
    ]);
    const lines = [
      ...["global", "nbthread 1", "maxconn 100", "tune.bufsize 65536", `crt-base ${folder}`],
      ...["defaults", "mode http", "http-reuse always", "option http-no-delay"],
      ...["connect", "client", "server"].map((side) => `timeout ${side} 30s`),
      ...["frontend front", `bind 127.0.0.1:${port} ${binding}`, ...rules, "use_backend %[req.hdr(x-to)]"],
      ...backends,
    ];
    return ["haproxy", "-db", "-f", written(folder, "haproxy.cfg", `${lines.join("\n")}\n`)];
  };
}

export const frontEnds: FrontEnd[] = [
  { name: "nginx over HTTP/1.0, with X-Real-IP", command: nginx("", "proxy_set_header X-Real-IP $remote_addr;") },
  {
    name: "nginx ending TLS, with no buffering",
    endsTls: true,
    streams: true,
    command: nginx(
      "ssl",
      `proxy_http_version 1.1; proxy_buffering off; proxy_request_buffering off;
       proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $connection_upgrade;
       proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;`,
    ),
  },
  { name: "HAProxy with X-Forwarded-For alone", streams: true, command: haproxy("", ["option forwardfor"]) },
  {
    name: "HAProxy ending TLS, with Forwarded",
    endsTls: true,
    streams: true,
    command: haproxy("ssl crt tls.pem", ["http-request set-header Forwarded for=%[src];proto=https"]),
  },
  {
    name: "HAProxy speaking HTTP/2 to the nodes",
    speaksHttp2: true,
    command: haproxy("", ["option forwardfor"], "proto h2"),
  },
];

async function isListening(port: number) {
  const socket = connect(port, "127.0.0.1");
  return once(socket, "connect")
    .then(Boolean, () => false)
    .finally(() => socket.destroy());
}

export async function start({ command }: FrontEnd, nodes: { owner: number; peer: number }) {
  const folder = temporaryFolder();
  const { key, cert } = certificate();
  written(folder, "tls.pem", Buffer.concat([cert, key]));
  const { port, kill } = await listen(createServer());
  kill();
  const [program, ...args] = command({ folder, port, ...nodes });
  // Debian puts both in a folder that is only on root's PATH.
  const found = [program, `/usr/sbin/${program}`].find((path) => !spawnSync(path, ["-v"]).error);
  if (!found) throw new Error(`${program} is not installed. On Debian: apt-get install nginx haproxy`);
  const running = new TestProcess(found, args);
  await until(`${program} to listen`, () => {
    if (running.child.exitCode !== null) throw new Error(`${program} ended: ${running.stderr}`);
    return isListening(port);
  });
  return { port, ca: cert };
}
