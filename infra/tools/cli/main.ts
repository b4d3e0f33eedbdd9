#!/usr/bin/env node
import { inheritance } from "../child/inheritance.ts";
import { WARDEN_ARGUMENT } from "../child/protocol.ts";

// The warden is this same file, so that it is found however the package is built or installed.
if (process.send && process.argv[2] === WARDEN_ARGUMENT) {
  const { serveAsWarden } = await import("../child/warden.ts");
  serveAsWarden();
} else {
  // For every subcommand, since it must come before the parser is loaded.
  const inherited = inheritance();
  const { runProgram } = await import("./program.ts");
  const { stdout, stderr, env } = process;
  process.exitCode = await runProgram(process.argv.slice(2), {
    stdin: () => process.stdin,
    stdout,
    stderr,
    env,
    inherited,
  });
}
