/** DynamoDB's rules for the expressions of one request. It reads their text, and shares no code with what wrote them. */
import { LRUCache } from "lru-cache";
import { itemBytes } from "./item-size.ts";
import type { Json } from "./proxy.ts";

const EXPRESSIONS = ["Update", "Condition", "KeyCondition", "Filter", "Projection"].map((kind) => `${kind}Expression`);
const FUNCTIONS =
  "attribute_exists|attribute_not_exists|attribute_type|begins_with|contains|size|if_not_exists|list_append";
const GRAMMAR = new RegExp(`^(?:${FUNCTIONS}|AND|OR|NOT|BETWEEN|IN|SET|REMOVE|ADD|DELETE)$`);
const OPERATOR = new RegExp(`<>|[<>]=?|[=+-]|(?<![#:\\w])(?:${FUNCTIONS}|AND|OR|NOT|BETWEEN|IN)\\b`, "g");
const COMPARISON = /(?<![\w#:.\]])([#:][\w#.[\]]+)\s*(?:<>|[<>]=?|=)\s*([#:][\w#.[\]]+)/g;
const TWO_OPERANDS = /(?:begins_with|contains)\s*\(\s*([^,\s]+)\s*,\s*([^)\s]+)/g;

/** Nearly every request has one of a few texts, so what depends on the text alone is worked out once. */
function byText<T extends object>(read: (text: string) => T): (text: string) => T {
  const known = new LRUCache<string, T>({ max: 1000, memoMethod: read });
  return (text) => known.memo(text);
}

const tokensIn = byText((text) => [...new Set(text.match(/[#:]\w+/g))]);
const problemsOfUpdate = byText((text) => [...textProblems(text, true)]);
const problemsOfTest = byText((text) => [...textProblems(text, false)]);
const operandsIn = byText((text) => [...text.matchAll(COMPARISON), ...text.matchAll(TWO_OPERANDS)]);
const actionsIn = byText((text) =>
  text
    .replace(/\([^()]*(?:\([^()]*\)[^()]*)*\)/g, "")
    .split(/(?<![#:\w])(?:SET|REMOVE|ADD|DELETE)\b|,/)
    .filter((action) => action.trim())
    .map((action) => action.trim().split(/\s*=\s*|\s+(?=:\w+$)(?<![+-]\s+)/)),
);

export function* expressionProblems(body: Json): Generator<string> {
  const given = EXPRESSIONS.filter((field) => body[field] !== undefined);
  yield* placeholderProblems(body, new Set(given.flatMap((field) => tokensIn(body[field]))));
  for (const field of given) {
    const text: string = body[field];
    const problems =
      field === "UpdateExpression"
        ? [...problemsOfUpdate(text), ...updateProblems(body)]
        : [...problemsOfTest(text), ...testProblems(body, text)];
    for (const problem of problems) yield `${field} ${problem}`;
  }
}

function* placeholderProblems(body: Json, used: Set<string>) {
  const { ExpressionAttributeNames: names, ExpressionAttributeValues: values } = body;
  for (const map of [names, values]) if (map && Object.keys(map).length === 0) yield "a map of placeholders is empty";
  const defined = { ...names, ...values };
  for (const token of used) if (!(token in defined)) yield `placeholder ${token} is not defined`;
  for (const token of Object.keys(defined)) {
    if (!used.has(token)) yield `placeholder ${token} is unused`;
    if (token.length > 255) yield "a placeholder is over 255 bytes";
    if (defined[token] === "") yield `placeholder ${token} stands for an empty name`;
  }
  const bytes =
    Buffer.byteLength(
      Object.entries(names ?? {})
        .flat()
        .join(""),
    ) + itemBytes(values ?? {});
  if (bytes > 2 * 1024 * 1024) yield "the placeholders and their values are over 2 MB";
}

function* textProblems(text: string, isUpdate: boolean) {
  if (text.trim() === "") yield "is empty";
  if (Buffer.byteLength(text) > 4096) yield "is over 4 KB";
  const operators = (text.match(OPERATOR) ?? []).filter((operator) => !(isUpdate && operator === "="));
  if (operators.length > 300) yield "has over 300 operators and functions";
  // Stricter than DynamoDB, and so it needs no list of the reserved words.
  const bare = text.match(/(?<![#:\w])[A-Za-z_]\w*/g)?.find((word) => !GRAMMAR.test(word));
  if (bare) yield `has the bare name ${bare}, which may be a reserved word`;
  if (hasDoubledParentheses(text.replaceAll(" ", ""))) yield "has redundant parentheses";
}

function hasDoubledParentheses(text: string) {
  const opened: number[] = [];
  for (const { 0: bracket, index } of text.matchAll(/[()]/g)) {
    if (bracket === "(") opened.push(index);
    else if (text[(opened.pop() ?? 0) - 1] === "(" && text[index + 1] === ")") return true;
  }
  return false;
}

/** A path with its names filled in, in which each step ends in a dot. A value's placeholder stays as it is. */
function resolved(body: Json, operand: string) {
  return `${operand.replaceAll("[", ".[").replace(/#\w+/g, (token) => body.ExpressionAttributeNames?.[token])}.`;
}

function* testProblems(body: Json, text: string) {
  for (const [, left = "", right = ""] of operandsIn(text)) {
    if (left[0] === "#" && resolved(body, left) === resolved(body, right)) yield `has identical operands: ${left}`;
  }
  for (const [, ...bounds] of text.matchAll(/BETWEEN\s+(:\w+)\s+AND\s+(:\w+)/g)) {
    const [low, high] = bounds.map((token) => body.ExpressionAttributeValues?.[token] ?? {});
    if (Object.keys(low)[0] !== Object.keys(high)[0]) yield "has BETWEEN bounds of two types";
    else if (isAfter(low, high)) yield "has BETWEEN bounds out of order";
  }
  for (const [, list = ""] of text.matchAll(/\bIN\s*\(([^)]*)/g)) {
    if (list.split(",").length > 100) yield "has over 100 operands of IN";
  }
}

/** Strings are ordered by their UTF-8, which is not JavaScript's order. */
function isAfter(a: Json, b: Json) {
  return "S" in a ? Buffer.compare(Buffer.from(a.S), Buffer.from(b.S)) > 0 : Number(a.N) > Number(b.N);
}

/** What an update writes to, each with the value that it is given if that is a plain placeholder. */
export function targetsOf(body: Json): { path: string; value?: Json }[] {
  return actionsIn(body.UpdateExpression ?? "").map(([path = "", value = ""]) => ({
    path: resolved(body, path),
    value: body.ExpressionAttributeValues?.[value],
  }));
}

function* updateProblems(body: Json) {
  const sections = body.UpdateExpression.match(/(?<![#:\w])(?:SET|REMOVE|ADD|DELETE)\b/g) ?? [];
  if (new Set(sections).size < sections.length) yield "has a section twice";
  const paths = targetsOf(body).map(({ path }) => path);
  for (const [index, path] of paths.sort().entries()) {
    if (paths[index + 1]?.startsWith(path)) yield `has overlapping paths: ${path}`;
    if (Object.keys(body.Key ?? {}).some((name) => path.startsWith(`${name}.`))) yield `writes to the key: ${path}`;
  }
}
