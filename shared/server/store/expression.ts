/** DynamoDB expressions built from parts. Every name and value becomes a placeholder, so users' text stays text. */
import { LRUCache } from "lru-cache";

interface ParsedPath {
  text: string;
  names: [token: string, name: string][];
}

/** One write uses forty paths, nearly always the same ones. Only a ticket's are new each time. */
const parsedPaths = new LRUCache<string, ParsedPath>({ max: 256 });

function parsePath(path: string): ParsedPath {
  const names = (path.match(/\w+/g) ?? []).map((name): [string, string] => [`#${name}`, name]);
  const parsed = { text: path.replace(/\w+/g, "#$&"), names };
  parsedPaths.set(path, parsed);
  return parsed;
}

export class Placeholders {
  readonly names: Record<string, string> = {};
  readonly values: Record<string, unknown> = {};
  private readonly tokens = new Map<unknown, string>();

  /** Paths are Tenure's own attribute names, never users' text. */
  path(path: string): string {
    const parsed = parsedPaths.get(path) ?? parsePath(path);
    for (const [token, name] of parsed.names) this.names[token] = name;
    return parsed.text;
  }

  value(value: unknown): string {
    if (value instanceof Expression) return value.render(this);
    const token = this.tokens.get(value) ?? `:${this.tokens.size}`;
    this.tokens.set(value, token);
    this.values[token] = value;
    return token;
  }
}

type Joiner = "AND" | "OR";

export class Expression {
  constructor(
    readonly render: (placeholders: Placeholders) => string,
    /** Set if the expression is several clauses. */
    readonly joiner?: Joiner,
  ) {}
}

/** `undefined` is a clause that does not apply. */
export type Condition = Expression | undefined;

export const REMOVE: unique symbol = Symbol("remove");

/** New values for an item's attributes. One that is `undefined` stays as it is. */
export type Changes<Item> = { [Name in keyof Item]?: Item[Name] | Expression | typeof REMOVE };

export interface Write<Item> {
  condition: Condition;
  changes: Changes<Item>;
}

function comparison(operator: string): (path: string, value: string | number) => Expression {
  return (path, value) => new Expression((p) => `${p.path(path)} ${operator} ${p.value(value)}`);
}

export const equals = comparison("=");
export const below = comparison("<");
export const atMost = comparison("<=");
export const above = comparison(">");
export const atLeast = comparison(">=");

export function between(path: string, low: string, high: string): Expression {
  return new Expression((p) => `${p.path(path)} BETWEEN ${p.value(low)} AND ${p.value(high)}`);
}

export function present(path: string): Expression {
  return new Expression((p) => `attribute_exists(${p.path(path)})`);
}

export function missing(path: string): Expression {
  return new Expression((p) => `attribute_not_exists(${p.path(path)})`);
}

/** Parentheses go only where they are needed: DynamoDB refuses doubled ones, and dynalite parses nested ones slowly. */
function within(joiner: Joiner | "NOT", clause: Expression, p: Placeholders): string {
  const bindsTightly = clause.joiner === undefined || clause.joiner === joiner || joiner === "OR";
  return bindsTightly ? clause.render(p) : `(${clause.render(p)})`;
}

function joined(joiner: Joiner): (...clauses: Condition[]) => Condition {
  return (...clauses) => {
    const given = clauses.filter((clause) => clause !== undefined);
    if (given.length <= 1) return given[0];
    return new Expression((p) => given.map((clause) => within(joiner, clause, p)).join(` ${joiner} `), joiner);
  };
}

export const all = joined("AND");
export const any = joined("OR");

export function not(clause: Condition): Condition {
  return clause && new Expression((p) => `NOT ${within("NOT", clause, p)}`);
}

/** What the attribute held before this write. DynamoDB refuses a write that reads a missing one, so there is always a fallback. */
export function storedOr(path: string, fallback: unknown): Expression {
  return new Expression((p) => `if_not_exists(${p.path(path)}, ${p.value(fallback)})`);
}

export function plus(left: Expression | number, right: Expression | number): Expression {
  return new Expression((p) => `${p.value(left)} + ${p.value(right)}`);
}

export function minus(left: Expression | number, right: Expression | number): Expression {
  return new Expression((p) => `${p.value(left)} - ${p.value(right)}`);
}

/**
 * DynamoDB reads the old item throughout an update, but an emulator may apply the clauses in turn.
 * So list a copy of an attribute before the change to that attribute.
 */
export function renderChanges(changes: object, p: Placeholders): string {
  const sets: string[] = [];
  const removals: string[] = [];
  for (const [name, value] of Object.entries(changes)) {
    if (value === REMOVE) removals.push(p.path(name));
    else if (value !== undefined) sets.push(`${p.path(name)} = ${p.value(value)}`);
  }
  return `SET ${sets.join(", ")}${removals.length > 0 ? ` REMOVE ${removals.join(", ")}` : ""}`;
}

export function provided<Item>(condition: Condition, write: Write<Item>): Write<Item> {
  return { ...write, condition: all(write.condition, condition) };
}

/** Two writes to different attributes of one item, as one. */
export function together<Item>(first: Write<Item>, second: Write<Item>): Write<Item> {
  return { condition: all(first.condition, second.condition), changes: { ...first.changes, ...second.changes } };
}
