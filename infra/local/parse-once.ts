/** dynalite spends half of its time on parsing the same few expressions. This keeps its own parse of each. */
import conditionParser from "dynalite/db/conditionParser.js";
import updateParser from "dynalite/db/updateParser.js";
import { LRUCache } from "lru-cache";

type Values = Record<string, object>;
/** Gives a fresh tree, since dynalite changes one as it evaluates it. */
type Builder = (values: Values) => unknown;

function builderOf(tree: unknown, tokens: Map<unknown, string>): Builder {
  const token = tokens.get(tree);
  if (token) return (values) => values[token];
  if (typeof tree !== "object" || tree === null) return () => tree;
  const parts = Object.entries(tree).map(([key, each]) => ({ key, build: builderOf(each, tokens) }));
  if (Array.isArray(tree)) return (values) => parts.map(({ build }) => build(values));
  return (values) => {
    const copy: Record<string, unknown> = {};
    for (const { key, build } of parts) copy[key] = build(values);
    return copy;
  };
}

for (const parser of [conditionParser, updateParser]) {
  const { parse } = parser;
  const parsed = new LRUCache<string, { build: Builder; used: string[] }>({ max: 1000 });
  parser.parse = (text, { context }) => {
    // Whether these are valid depends on their values, and not only on the types of those.
    if (context.isKeyCondition || /between/i.test(text)) return parse(text, { context });
    const values = Object.entries(context.attrVals ?? {});
    const id = `${text} ${JSON.stringify(context.attrNames)} ${values.map(([token, value]) => token + Object.keys(value))}`;
    let known = parsed.get(id);
    if (!known) {
      const tokens = new Map<unknown, string>(values.map(([token, value]) => [value, token]));
      known = { build: builderOf(parse(text, { context }), tokens), used: [...new Set(text.match(/[#:]\w+/g))] };
      parsed.set(id, known);
    }
    for (const token of known.used)
      delete (token[0] === "#" ? context.unusedAttrNames : context.unusedAttrVals)?.[token];
    return known.build(context.attrVals ?? {});
  };
}
