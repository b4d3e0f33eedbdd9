/** What this process was started with, as the command would have found it. Node changes some of that as it starts. */
import { isUtf8 } from "node:buffer";
import { readdirSync, readFileSync, readlinkSync } from "node:fs";

export interface Inheritance {
  env: NodeJS.ProcessEnv;
  /** The open files past standard error. */
  descriptors: number[];
  /** Node can pass on only UTF-8. These are the variables that are not. */
  garbledVariables: string[];
  hasGarbledArguments: boolean;
}

/** Nothing, where there is no /proc, or for a file that has gone. */
function ifThere<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

function entriesOf(file: "environ" | "cmdline"): Buffer[] | undefined {
  const entries = ifThere(() => readFileSync(`/proc/self/${file}`, "latin1"))?.split("\0");
  return entries?.slice(0, -1).map((entry) => Buffer.from(entry, "latin1"));
}

function openFilesOf(pid: number | "self"): { descriptor: number; target: string }[] {
  return (ifThere(() => readdirSync(`/proc/${pid}/fd`)) ?? []).flatMap((name) => {
    const target = ifThere(() => readlinkSync(`/proc/${pid}/fd/${name}`));
    return target === undefined ? [] : { descriptor: Number(name), target };
  });
}

function isForReading(descriptor: number): boolean {
  return /^flags:\s*\d*[04]$/m.test(readFileSync(`/proc/self/fdinfo/${descriptor}`, "utf8"));
}

/**
 * Node marks every descriptor to be closed at an exec, so its own are known by what they are: event queues, and pipes of
 * which it has both ends. Make passes both ends of a pipe too, but keeps them open itself.
 */
function inheritedDescriptors(): number[] {
  const open = openFilesOf("self");
  const parents = new Set(openFilesOf(process.ppid).map(({ target }) => target));
  const hasBothEnds = (pipe: string): boolean =>
    new Set(open.flatMap(({ descriptor, target }) => (target === pipe ? isForReading(descriptor) : []))).size === 2;
  const isNodes = (target: string): boolean =>
    target.startsWith("anon_inode:") || (target.startsWith("pipe:") && hasBothEnds(target) && !parents.has(target));
  return open.flatMap(({ descriptor, target }) => (descriptor > 2 && !isNodes(target) ? descriptor : []));
}

/** Call it before anything has opened a file or a stream. */
export function inheritance(): Inheritance {
  const variables = entriesOf("environ")?.filter((entry) => entry.indexOf("=") > 0);
  const split = (entry: Buffer): [string, string] => {
    const at = entry.indexOf("=");
    return [entry.subarray(0, at).toString(), entry.subarray(at + 1).toString()];
  };
  return {
    // `process.env` hides a name that is a number, and Node takes its own variables out of it.
    env: variables ? Object.fromEntries(variables.map(split)) : { ...process.env },
    descriptors: inheritedDescriptors(),
    garbledVariables: (variables ?? []).flatMap((entry) => (isUtf8(entry) ? [] : split(entry)[0])),
    hasGarbledArguments: entriesOf("cmdline")?.some((entry) => !isUtf8(entry)) ?? false,
  };
}

/** For `spawn`: standard input, output and error, and each of these under its own number. */
export function passingOn(descriptors: readonly number[]): ("inherit" | "ignore" | number)[] {
  const passed = new Set(descriptors);
  const length = Math.max(2, ...descriptors) + 1;
  return Array.from({ length }, (_, number) => (number <= 2 ? "inherit" : passed.has(number) ? number : "ignore"));
}
