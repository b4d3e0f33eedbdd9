/** A button that says what it will do, and to what, and asks first. */
import { type ComponentChildren, createContext, type JSX } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import type { Deed, Problem, Proposal, Target } from "../protocol.ts";
import { type Live, post, refresh, usePolling } from "./api.ts";
import { Progress, Results } from "./deeds.tsx";
import { Alert } from "./parts.tsx";
import { Here } from "./route.tsx";
import { plain, Text } from "./text.tsx";

interface Asking {
  target: Target;
  subject: string;
}

/** One dialog for the whole page, since the button that opened it may be gone by the time that the action is. */
const Ask = createContext<(asking: Asking) => void>(() => {});

const WORDS: Record<Target["kind"], { verb: string; effect: string; isFinal?: true }> = {
  move: {
    verb: "Move",
    effect:
      "A live owner is asked to finish its work, save, and hand over. A dead owner's records are adopted. An owner that cannot be asked is overridden, and saves nothing.",
  },
  end: {
    verb: "End",
    effect:
      "The session is deleted, with its storage and its timers, and its connections are closed. This cannot be undone.",
    isFinal: true,
  },
  cordon: { verb: "Cordon", effect: "It keeps what it has, and takes nothing new unless no other node can." },
  uncordon: { verb: "Uncordon", effect: "It takes new sessions, partitions and singletons again." },
  evict: {
    verb: "Evict",
    effect:
      "Its heartbeats are refused from now on. If it is still running, it hands its sessions over and joins again cordoned. Whatever it still has at its deadline is adopted. This cannot be undone.",
    isFinal: true,
  },
  revoke: {
    verb: "Revoke",
    effect:
      "The holder is told to stop, and cannot renew. Nobody else is let in until it has let go, or its term is over.",
  },
};

export function ActionButton({ label, ...asking }: Asking & { label?: string }): JSX.Element | null {
  const ask = useContext(Ask);
  const { verb, isFinal } = WORDS[asking.target.kind];
  if (!useContext(Here).allowsActions) return null;
  return (
    <button type="button" class={isFinal ? "danger" : ""} onClick={() => ask(asking)}>
      {label ?? verb}…
    </button>
  );
}

function Standing({ proposal, earlier }: { proposal: Proposal; earlier?: Proposal }): JSX.Element {
  const { facts, receivers } = proposal;
  return (
    <>
      {earlier && (
        <div class="verdict warn" role="alert">
          <strong>It has changed, so nothing was done</strong>
          <p>
            Before: <Text of={earlier.facts} />
          </p>
        </div>
      )}
      <p class="standing">
        Now: <Text of={facts} />
      </p>
      {receivers && (
        <label>
          To
          <select name="to" required>
            <option value="">{receivers.length > 0 ? "Choose a node" : "No other node can run it"}</option>
            {receivers.map(({ nodeId, note }) => (
              <option key={nodeId} value={nodeId}>
                {plain(nodeId)} ({note})
              </option>
            ))}
          </select>
        </label>
      )}
    </>
  );
}

interface Stage {
  proposal?: Proposal;
  /** What the operator had agreed to, when it turned out to have changed. */
  earlier?: Proposal;
  problem?: Problem;
  isSent?: boolean;
}

function Dialog({ target, subject, deeds, onClose }: Asking & { deeds: Live<Deed[]>; onClose(): void }): JSX.Element {
  const dialog = useRef<HTMLDialogElement>(null);
  const [id] = useState(() => crypto.randomUUID());
  const [{ proposal, earlier, problem, isSent }, setStage] = useState<Stage>({});
  const { verb, effect, isFinal } = WORDS[target.kind];
  const deed = deeds.data?.find((each) => each.id === id);
  const isUnderWay = isSent || deed !== undefined;
  useEffect(() => {
    dialog.current?.showModal();
    void post<Proposal>("proposal", target).then((got) =>
      setStage("data" in got ? { proposal: got.data } : { problem: got }),
    );
  }, []);

  async function confirm(event: SubmitEvent): Promise<void> {
    event.preventDefault();
    const chosen = Object.fromEntries(new FormData(event.currentTarget as HTMLFormElement));
    const title = `${verb} ${subject}${chosen.to ? ` to ${chosen.to}` : ""}`;
    setStage({ proposal, isSent: true });
    dialog.current?.querySelector("button")?.focus();
    const got = await post<{ changed?: Proposal }>("action", {
      ...target,
      ...chosen,
      id,
      title,
      basis: proposal?.basis,
    });
    if (!("data" in got)) setStage({ proposal, problem: got });
    else if (got.data.changed) setStage({ proposal: got.data.changed, earlier: proposal });
    refresh();
  }

  // The second click of a double click lands on whatever has taken the first one's place.
  const once = (event: MouseEvent): boolean => event.detail <= 1;
  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby="action-title">
      <form onSubmit={confirm}>
        <h2 id="action-title">
          {verb} <Text of={subject} />
          {isUnderWay ? "" : "?"}
        </h2>
        <p class="detail">
          In the cluster <Text of={target.cluster} />
        </p>
        <p>{effect}</p>
        {!isUnderWay && proposal && <Standing proposal={proposal} earlier={earlier} />}
        {!isUnderWay && problem && (
          <Alert problem={problem}>
            {proposal && problem.code === "NO_SERVER" ? "Unknown: it may have been begun." : "Nothing was done."}
          </Alert>
        )}
        <div role="status">{isUnderWay && <Progress deed={deed} problem={deeds.problem} />}</div>
        <div class="actions">
          <button type="button" onClick={(event) => once(event) && dialog.current?.close()}>
            {isUnderWay ? "Close" : "Cancel"}
          </button>
          {!isUnderWay && (
            <button
              type="submit"
              class={isFinal ? "primary danger" : "primary"}
              disabled={proposal?.basis === undefined}
              onClick={(event) => once(event) || event.preventDefault()}
            >
              {verb}
            </button>
          )}
        </div>
      </form>
    </dialog>
  );
}

/** `children` is given the results of this run's actions, to show in every view. */
export function Actions({ children }: { children: (results: JSX.Element) => ComponentChildren }): JSX.Element {
  const [asking, ask] = useState<Asking>();
  const deeds = usePolling<Deed[]>("deeds");
  useEffect(refresh, [deeds.data?.filter(({ ending }) => ending).length ?? 0]);
  return (
    <Ask.Provider value={ask}>
      {children(<Results deeds={deeds} />)}
      {asking && <Dialog {...asking} deeds={deeds} onClose={() => ask(undefined)} />}
    </Ask.Provider>
  );
}
