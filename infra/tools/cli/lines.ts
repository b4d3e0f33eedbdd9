/** Text a line at a time, as any system may have saved it: UTF-8, or UTF-16 with its mark, and either kind of line end. */
import { Failure } from "../operator/failure.ts";

/** Past any session's line, and within what a string can hold. */
const LONGEST_LINE = 450 * 2 ** 20;

export interface Line {
  number: number;
  text: string;
}

/** Blank lines are counted, and left out. */
export async function* linesOf(source: AsyncIterable<Buffer>): AsyncGenerator<Line> {
  let decoder: InstanceType<typeof TextDecoder> | undefined;
  let [number, start] = [1, ""];
  function decoded(chunk?: Buffer): string {
    try {
      return decoder?.decode(chunk, { stream: chunk !== undefined }) ?? "";
    } catch {
      throw new Failure("USAGE", `line ${number}, or one soon after, is not ${decoder?.encoding.toUpperCase()}`);
    }
  }
  function* split(text: string): Generator<Line> {
    const [first, ...others] = text.split("\n");
    start += first;
    for (const next of others) {
      if (start.trim() !== "") yield { number, text: start.trim() };
      [number, start] = [number + 1, next];
    }
    if (start.length > LONGEST_LINE) throw new Failure("USAGE", `line ${number} is longer than any session's`);
  }
  for await (const chunk of source) {
    decoder ??= new TextDecoder(chunk[0] === 0xff ? "utf-16le" : chunk[0] === 0xfe ? "utf-16be" : "utf-8", {
      fatal: true,
    });
    yield* split(decoded(chunk));
  }
  yield* split(`${decoded()}\n`);
}
