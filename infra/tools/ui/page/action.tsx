/** A button that says what it will do, asks first, and then shows its progress and its result. */
import { type ComponentChildren, createContext, type JSX } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import { canTake, thingOf } from "../../../../shared/contract/placement.ts";
import type { Action, Step } from "../protocol.ts";
import { act, useReading } from "./api.ts";
import { Here } from "./route.tsx";
import { plain, Text } from "./text.tsx";

/** A move's receiver is chosen in the dialog. */
type Proposed = Action & { subject: string };

/** One dialog for the whole page, since the button that opened it may be gone by the time that the action is. */
const Propose = createContext<(action: Proposed) => void>(() => {});

const WORDS: Record<Action["kind"], { verb: string; effect: string }> = {
  move: {
    verb: "Move",
    effect:
      "A live owner is asked to finish its work, save, and hand over. A dead owner's records are adopted. An owner that cannot be asked is overridden, and saves nothing.",
  },
  cordon: { verb: "Cordon", effect: "It keeps what it has, and takes nothing new unless no other node can." },
  uncordon: { verb: "Uncordon", effect: "It takes new sessions, partitions and singletons again." },
  evict: {
    verb: "Evict",
    effect:
      "Its heartbeats are refused from now on. If it is still running, it hands its sessions over and joins again cordoned. Whatever it still has at its deadline is adopted. This cannot be undone.",
  },
  revoke: {
    verb: "Revoke",
    effect:
      "The holder is told to stop, and cannot renew. Nobody else is let in until it has let go, or its term is over.",
  },
};

export function ActionButton({ action, label }: { action: Proposed; label?: string }): JSX.Element | null {
  const propose = useContext(Propose);
  if (!useContext(Here).allowsActions) return null;
  return (
    <button type="button" class={action.kind === "evict" ? "danger" : ""} onClick={() => propose(action)}>
      {label ?? WORDS[action.kind].verb}…
    </button>
  );
}

function Receiver({ cluster, from, keys }: { cluster: string; from?: string; keys: string[] }): JSX.Element {
  const { data, problem } = useReading("fleet", { cluster });
  // As first read, so that the list does not change under the pointer.
  const first = useRef(data);
  first.current ??= data;
  const all = first.current?.nodes ?? [];
  const owner = all.find(({ nodeId }) => nodeId === from);
  const things = keys.map((primaryKey) => thingOf({ primaryKey }, owner));
  const nodes = all.filter(
    (node) => node !== owner && canTake(node, { kind: "record" }) && things.every((thing) => canTake(node, thing)),
  );
  const none = data ? "No other node can take it" : problem ? "The nodes cannot be read" : "Loading";
  return (
    <label>
      To
      <select name="to" required>
        <option value="">{nodes.length > 0 ? "Choose a node" : none}</option>
        {nodes.map(({ nodeId, load, cordoned }) => (
          <option key={nodeId} value={nodeId}>
            {plain(nodeId)} (load {load?.records ?? 0}
            {cordoned && ", cordoned"})
          </option>
        ))}
      </select>
    </label>
  );
}

function Dialog({ proposed, onClose }: { proposed: Proposed; onClose(): void }): JSX.Element {
  const dialog = useRef<HTMLDialogElement>(null);
  const [steps, setSteps] = useState<Step[]>();
  useEffect(() => dialog.current?.showModal(), []);
  const { subject, ...action } = proposed;
  const { verb, effect } = WORDS[action.kind];
  const outcome = steps?.at(-1)?.outcome;

  function confirm(event: SubmitEvent): void {
    event.preventDefault();
    const chosen = Object.fromEntries(new FormData(event.currentTarget as HTMLFormElement));
    setSteps([]);
    dialog.current?.querySelector("button")?.focus();
    void act({ ...action, ...chosen } as Action, (step) => setSteps((earlier = []) => [...earlier, step]));
  }

  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby="action-title">
      <form onSubmit={confirm}>
        <h2 id="action-title">
          {verb} <Text of={subject} />
          {steps ? "" : "?"}
        </h2>
        <p>{effect}</p>
        {!steps && action.kind === "move" && (
          <Receiver cluster={action.cluster} from={action.from} keys={action.keys} />
        )}
        <div role="status">
          {steps && (
            <ol class="steps">
              {steps.map(({ text, outcome }, index) => (
                <li key={index} class={outcome}>
                  <Text of={text} />
                </li>
              ))}
              {!outcome && <li class="working">Working. It goes on if you close this.</li>}
            </ol>
          )}
        </div>
        <div class="actions">
          <button type="button" onClick={() => dialog.current?.close()}>
            {steps ? "Close" : "Cancel"}
          </button>
          {!steps && (
            <button type="submit" class={action.kind === "evict" ? "primary danger" : "primary"}>
              {verb}
            </button>
          )}
        </div>
      </form>
    </dialog>
  );
}

export function Actions({ children }: { children: ComponentChildren }): JSX.Element {
  const [proposed, propose] = useState<Proposed>();
  return (
    <Propose.Provider value={propose}>
      {children}
      {proposed && <Dialog proposed={proposed} onClose={() => propose(undefined)} />}
    </Propose.Provider>
  );
}
