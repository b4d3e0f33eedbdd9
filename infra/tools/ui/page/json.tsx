/** JSON as a tree. A branch is drawn only once it is opened, and then a part at a time, so a huge value stays quick. */
import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { count } from "../../operator/words.ts";
import { Text } from "./text.tsx";

const BRANCHES_AT_ONCE = 100;
const CHARACTERS_AT_ONCE = 2000;

function More({ left, noun, onClick }: { left: number; noun: string; onClick(): void }): JSX.Element | null {
  if (left <= 0) return null;
  return (
    <button type="button" onClick={onClick}>
      {count(left, `more ${noun}`)}…
    </button>
  );
}

function Leaf({ name, value }: { name?: string; value: unknown }): JSX.Element {
  const [shown, show] = useState(CHARACTERS_AT_ONCE);
  const text = typeof value === "string" ? JSON.stringify(value) : Object.is(value, -0) ? "-0" : String(value);
  return (
    <div>
      {name !== undefined && <Text of={`${name}:`} />}{" "}
      <code>
        <Text of={text.slice(0, shown)} />
      </code>
      <More left={text.length - shown} noun="character" onClick={() => show(10 * shown)} />
    </div>
  );
}

function Branch({ name, value }: { name?: string; value: object }): JSX.Element {
  const names = useMemo(() => Object.keys(value), [value]);
  const [isOpen, setOpen] = useState(false);
  const [shown, show] = useState(BRANCHES_AT_ONCE);
  const size = Array.isArray(value) ? `[${count(names.length, "item")}]` : `{${count(names.length, "field")}}`;
  return (
    <details class="tree" onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary>
        <Text of={name === undefined ? size : `${name}: ${size}`} />
      </summary>
      {isOpen && names.slice(0, shown).map((each) => <Tree key={each} name={each} value={Reflect.get(value, each)} />)}
      {isOpen && <More left={names.length - shown} noun="item" onClick={() => show(10 * shown)} />}
    </details>
  );
}

function Tree({ name, value }: { name?: string; value: unknown }): JSX.Element {
  return typeof value === "object" && value !== null ? (
    <Branch name={name} value={value} />
  ) : (
    <Leaf name={name} value={value} />
  );
}

export function Json({ text }: { text: string }): JSX.Element {
  return <Tree value={useMemo(() => JSON.parse(text), [text])} />;
}
