import { hasCode, isOutage, isRefusal, TenureError, type WireError } from "../../contract/errors.ts";
import { deadlineMsOf, type Input, type OperationName, operations, type Result } from "../../contract/operations.ts";
import { parseInput } from "../../contract/parse.ts";
import { Deadline } from "../../runtime/deadline.ts";
import type { Exit } from "../../runtime/limiter.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { abortable, onAbort } from "../../runtime/signals.ts";
import { RecentClaims } from "./claims.ts";
import { Congestion } from "./congestion.ts";
import { type CallMessage, calls, publishRetry } from "./diagnostics.ts";
import { errorInDoubt, outcomeUnknown, resultInDoubt } from "./doubt.ts";
import { type Priority, priorities, Retries, RetryBudget } from "./retries.ts";
import { Throttled, type Transport } from "./transport.ts";

/** An attempt gets under half of a call's time, and must be able to outwait the handler's own deadline. */
const HANDLER_DEADLINES_PER_CALL = 3;

interface Sent {
  requestId?: string;
  expectedRevision?: number;
}

/** What every call takes. */
export interface CallOptions {
  /** When it aborts, the call rejects with its reason. A write that was on its way may still be applied. */
  signal?: AbortSignal;
  /** For the whole call, retries included. Default: 15 s, and 60 s for a batch. */
  timeoutMs?: number;
}

export interface OwnCallOptions extends CallOptions {
  /** Default: as many as the deadline and the budget allow. */
  attempts?: number;
  priority?: Priority;
  /** A newer call will take its place after this long. So it is not sent again after that, and an attempt is listened for to the end. */
  overtakenInMs?: number;
  /** Goes on while the client is closing. */
  isFlushed?: boolean;
  /** Told when an attempt goes unanswered. Whoever listens deals with that, and so is given refusals as they come. */
  onDoubt?: () => void;
}

/** For a call whose result goes to no user, and for which a refusal is as good as the truth. */
export function ownOptions(options?: OwnCallOptions): OwnCallOptions {
  return { onDoubt: () => {}, ...options };
}

export function clientClosed(): TenureError {
  return new TenureError("UNAVAILABLE", "the client is closed");
}

/** The input has passed this client's own checks, so a function that does not know one of its fields is an older one. */
function errorFrom(error: WireError): TenureError {
  const isOlder = error.code === "INVALID_INPUT" && error.message.includes("is not a field");
  const advice = `the deployment is older than this client: deploy Tenure first (${error.message})`;
  return isOlder ? new TenureError("UNKNOWN_OPERATION", advice) : new TenureError(error.code, error.message, error);
}

/** Makes calls: checks the input, retries under one request ID, and keeps to a deadline. */
export class Caller {
  private readonly congestion: Congestion;
  private readonly running = new Map<AbortController, OwnCallOptions>();
  private readonly budget: RetryBudget;
  private state: "open" | "flushing" | "closed" = "open";
  readonly claims: RecentClaims;

  constructor(
    private readonly transport: Transport,
    private readonly settings: { runtime: Runtime; timeoutMs?: number },
  ) {
    this.budget = new RetryBudget(settings.runtime);
    this.congestion = new Congestion(settings.runtime);
    this.claims = new RecentClaims(settings.runtime);
  }

  get isOpen(): boolean {
    return this.state === "open";
  }

  async call<Name extends OperationName>(
    name: Name,
    input: Input<Name>,
    options: OwnCallOptions = {},
  ): Promise<Result<Name>> {
    const sent: Sent = parseInput(name, input);
    sent.requestId ??= this.settings.runtime.randomId();
    const traced: CallMessage = { operation: name, requestId: sent.requestId, attempts: 0 };
    try {
      return await calls.tracePromise(() => this.send(name, sent, traced, options), traced);
    } catch (error) {
      // A signal's reason is not this call's own error, and may be many calls'.
      if (error instanceof TenureError && error !== options.signal?.reason)
        Object.assign(error, { requestId: sent.requestId });
      throw error;
    }
  }

  private async send<Name extends OperationName>(
    name: Name,
    sent: Sent,
    traced: CallMessage,
    options: OwnCallOptions,
  ): Promise<Result<Name>> {
    const isWrite = operations[name].access !== "read";
    const inputJson = JSON.stringify(sent);
    options.signal?.throwIfAborted();
    if (!this.admits(options)) throw clientClosed();

    const timeoutMs = options.timeoutMs ?? this.settings.timeoutMs ?? deadlineMsOf(name) * HANDLER_DEADLINES_PER_CALL;
    const { priority = priorities.other, overtakenInMs, attempts: mostAttempts = Number.POSITIVE_INFINITY } = options;
    const deadline = new Deadline(this.settings.runtime, timeoutMs, overtakenInMs && timeoutMs);
    // A heartbeat that its caller waits for is not repeated by itself, so it needs the larger allowance.
    const account = overtakenInMs ? priority : priority || priorities.upkeep;
    const retries = new Retries(
      this.budget,
      account,
      overtakenInMs ? deadline.within(overtakenInMs) : deadline,
      this.congestion,
    );
    const endClaim = this.claims.begin(name);
    const controller = new AbortController();
    const { signal } = controller;
    const unlink = onAbort(options.signal, (reason) => controller.abort(reason));
    this.running.set(controller, options);
    let inDoubt = false;
    let exit: Exit | undefined;
    try {
      const entering = this.congestion.enter(priority, timeoutMs / 2, signal);
      exit = entering instanceof Promise ? await entering : entering;
      for (let attempts = 1; ; attempts++) {
        signal.throwIfAborted();
        traced.attempts = attempts;
        const endWatch = this.congestion.watch(overtakenInMs);
        const outcome = await deadline.attempt((each) => this.attempt(name, inputJson, each), signal);
        endWatch(!isOutage(outcome));
        if (!isOutage(outcome)) this.budget.answered(attempts > 1 ? account : undefined);
        if (!(outcome instanceof TenureError)) {
          const result = outcome as Result<Name>;
          return inDoubt && !options.onDoubt ? resultInDoubt(name, sent, result) : result;
        }
        const isUnanswered = hasCode(outcome, "OUTCOME_UNKNOWN");
        if (isUnanswered && isWrite) {
          inDoubt = true;
          options.onDoubt?.();
        }
        signal.throwIfAborted();
        const mayRetry = isOutage(outcome) && attempts < mostAttempts;
        if (mayRetry && (await retries.wait(outcome instanceof Throttled, signal))) {
          publishRetry(() => ({ operation: name, requestId: traced.requestId, attempt: attempts, code: outcome.code }));
          continue;
        }
        // A read applies nothing, whatever became of it.
        throw isUnanswered && !isWrite
          ? new TenureError("UNAVAILABLE", outcome.message, { cause: outcome.cause })
          : outcome;
      }
    } catch (error) {
      if (!inDoubt || options.signal?.aborted || (options.onDoubt && isRefusal(error))) throw error;
      throw error instanceof TenureError ? errorInDoubt(name, sent, error) : outcomeUnknown(name, error);
    } finally {
      exit?.();
      endClaim?.(inDoubt);
      unlink();
      this.running.delete(controller);
    }
  }

  /** Like `call`, but a refusal is given as it comes, even after an attempt went unanswered. */
  ownCall<Name extends OperationName>(name: Name, input: Input<Name>, options?: OwnCallOptions): Promise<Result<Name>> {
    return this.call(name, input, ownOptions(options));
  }

  /** Ends every call but those that closing waits for. */
  beginClosing(): void {
    this.enter("flushing");
  }

  close(): void {
    this.enter("closed");
    this.transport.close();
  }

  private enter(state: "flushing" | "closed"): void {
    this.state = state;
    for (const [controller, options] of this.running) if (!this.admits(options)) controller.abort(clientClosed());
  }

  private admits(options: OwnCallOptions): boolean {
    return this.state === "open" || (this.state === "flushing" && options.isFlushed === true);
  }

  /** The result, or the error as a value. */
  private async attempt(name: OperationName, inputJson: string, signal: AbortSignal): Promise<unknown> {
    try {
      const outcome = await abortable(this.transport.send(name, inputJson, signal), signal);
      return outcome.ok ? outcome.result : errorFrom(outcome.error);
    } catch (cause) {
      return cause instanceof TenureError && cause !== signal.reason
        ? cause
        : new TenureError("OUTCOME_UNKNOWN", `no reply to ${name} in time`, { cause });
    }
  }
}
