/** A session's hooks, as requests to the application. It also keeps the sessions that the local API may touch. */
import type { Session, SessionHooks } from "../../../shared/client/sessions/hooks.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import { withTimeLimit } from "../../../shared/runtime/signals.ts";
import { type Application, sessionHeaders } from "./application.ts";
import type { HookName } from "./contract.ts";

/** A save has the sessions' own limit. A timer may run for as long as its session is here. */
const LIMITS_MS = { arrive: 60_000, save: 10 * 60_000, lost: 5000, timer: Number.POSITIVE_INFINITY };

export class Hooks {
  /** From before `arrive` until they are lost. */
  readonly sessions = new Map<string, Session>();
  /** The application has ended, so it is asked nothing more. */
  isOver = false;
  private hasWelcomed = false;

  constructor(
    private readonly application: Application,
    private readonly settings: { path: string | undefined; secret: string; warn(message: string): void },
  ) {}

  get forSessions(): SessionHooks<undefined> {
    const hasHooks = this.settings.path !== undefined;
    return {
      onArrive: (session) => this.arrive(session),
      onLost: async (session, { kind }) => {
        this.sessions.delete(session.key);
        await this.post("lost", session, { reason: kind });
      },
      ...(hasHooks && {
        onSave: (session) => this.post("save", session, {}),
        onTimer: (session, name) => this.post("timer", session, { name }),
      }),
    };
  }

  private async arrive(session: Session): Promise<undefined> {
    const isNew = !session.record.kept && !session.record.storage;
    this.sessions.set(session.key, session);
    const status = await this.post("arrive", session, { isNew }).catch((error: unknown) => {
      this.sessions.delete(session.key);
      throw error;
    });
    // An application that has lost its route for this hook must not wipe the sessions that exist.
    const isRefused = status === 404 && isNew;
    if (isRefused || !session.isHeld) this.sessions.delete(session.key);
    if (isRefused && !this.hasWelcomed)
      this.settings.warn(
        `the arrive hook answered 404, which refuses a new session. To take it, answer 2xx at ${this.settings.path}/arrive`,
      );
    this.hasWelcomed = true;
    if (isRefused) await session.end();
  }

  /** An application with no use for `save` or `lost` may answer 404. A timer that did not run is tried again. */
  private async post(hook: HookName, session: Session, details: object): Promise<number> {
    const { path, secret } = this.settings;
    if (this.isOver && (hook === "arrive" || hook === "timer")) throw new Error("the application has ended");
    if (this.isOver || path === undefined) return 204;
    const { key, token } = session;
    const headers = [...sessionHeaders(session), "Tenure-Secret", secret, "Content-Type", "application/json"];
    const asking = {
      method: "POST",
      path: `${path}/${hook}`,
      headers,
      body: JSON.stringify({ key, token, ...details }),
    };
    const limitMs = LIMITS_MS[hook];
    const late = (): Error => new Error(`the application did not answer within ${limitMs / 1000} s`);
    // A hand-over that has run out of grace aborts the signal, and then saves.
    const limit = { limitMs, late, signal: hook === "arrive" || hook === "timer" ? session.signal : undefined };
    const status = await withTimeLimit(systemRuntime, limit, (signal) => this.application.ask({ ...asking, signal }));
    if (status < 300 || (status === 404 && hook !== "timer")) return status;
    throw new Error(`the application answered ${status} at ${path}/${hook}`);
  }
}
