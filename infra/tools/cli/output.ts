/** Everything that is shown passes through here, and so through `printable`. */
import type { Writable } from "node:stream";
import stringWidth from "string-width";
import { isRefusal, printable, TenureError } from "../../../shared/contract/errors.ts";
import { Countdown } from "../../../shared/runtime/countdown.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import { Failure } from "../operator/failure.ts";

export type Stream = Writable & { isTTY?: boolean };
export type Row = readonly (string | number)[];

const CLEAR_SCREEN = "\u001b[H\u001b[2J";
const CLEAR_LINE = "\r\u001b[K";
const TERMINAL_PROGRESS_MS = 250;
const LOG_PROGRESS_MS = 5000;

export class Output {
  /** Why standard output could not be written, unless its reader just went away. */
  fault: Error | undefined;
  private readonly closing = new AbortController();
  private isMidLine = false;
  private calm = Countdown.start(systemRuntime, TERMINAL_PROGRESS_MS);

  constructor(
    private readonly stdout: Stream,
    private readonly stderr: Stream,
  ) {
    stdout.on("error", () => {});
    stderr.on("error", () => {});
  }

  /** Aborts when nothing more can be written, as after `| head`. */
  get closed(): AbortSignal {
    return this.closing.signal;
  }

  lines(lines: readonly string[]): Promise<void> {
    return this.write(lines.map((line) => `${printable(line)}\n`).join(""));
  }

  /** One line. `printable` writes JSON's own escapes, so the value parses back unchanged. */
  json(value: unknown): Promise<void> {
    return this.lines([JSON.stringify(value)]);
  }

  /** Replaces the last view on a terminal, and follows it anywhere else. */
  nextView(): Promise<void> {
    return this.write(this.stdout.isTTY ? CLEAR_SCREEN : "\n");
  }

  note(text: string): void {
    this.endProgress();
    this.stderr.write(`${printable(text)}\n`);
  }

  progress(text: string): void {
    if (!this.stderr.isTTY) return void this.note(text);
    this.stderr.write(CLEAR_LINE + printable(text));
    this.isMidLine = true;
  }

  /** For work of very many steps. It shows a few a second on a terminal, and one now and then in a log. */
  progressOften(text: string): void {
    if (this.calm.remainingMs > 0) return;
    this.calm = Countdown.start(systemRuntime, this.stderr.isTTY ? TERMINAL_PROGRESS_MS : LOG_PROGRESS_MS);
    this.progress(text);
  }

  endProgress(): void {
    if (this.isMidLine) this.stderr.write("\n");
    this.isMidLine = false;
  }

  error(error: unknown, asJson: boolean): void {
    const described = describe(error);
    const request =
      error instanceof TenureError && error.requestId && !isRefusal(error) ? ` [request ${error.requestId}]` : "";
    const suffix = error instanceof TenureError ? `${request} (${error.code})` : "";
    this.note(asJson ? JSON.stringify({ error: described }) : `tenure: ${described.message}${suffix}`);
  }

  private write(text: string): Promise<void> {
    return new Promise((resolve) => {
      this.stdout.write(text, (error?: NodeJS.ErrnoException | null) => {
        if (error && !this.closed.aborted) {
          if (error.code !== "EPIPE") this.fault = new Error(`cannot write the output: ${error.message}`);
          this.closing.abort();
        }
        resolve();
      });
    });
  }
}

export function describe(error: unknown): { code: string; message: string } {
  if (error instanceof TenureError) return error.toJSON();
  const message = error instanceof Error ? error.message : String(error);
  return { code: error instanceof Failure ? error.code : "FAILED", message };
}

/** Cells are escaped before they are measured, since an escape is wider than what it stands for. */
export function table(rows: readonly Row[]): string[] {
  const cells = rows.map((row) => row.map((cell) => printable(String(cell))));
  const widths: number[] = [];
  for (const row of cells)
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, stringWidth(cell));
  const pad = (cell: string, column: number): string => cell + " ".repeat((widths[column] ?? 0) - stringWidth(cell));
  return cells.map((row) => row.map(pad).join("  ").trimEnd());
}

export function list(items: readonly string[]): string {
  return items.join(", ") || "-";
}
