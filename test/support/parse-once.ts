/** dynalite spends half of its time on parsing the same few expressions. This keeps its own parse of each. */
import { createRequire } from "node:module";
import { LRUCache } from "lru-cache";
import type { Json } from "./proxy.ts";

const require = createRequire(import.meta.url);

/** A fresh tree, since dynalite changes one as it evaluates it. `swap` may put something else in a node's place. */
function copyOf(tree: Json, swap: (node: Json) => Json): Json {
  if (typeof tree !== "object" || tree === null) return tree;
  const swapped = swap(tree);
  if (swapped) return swapped;
  if (Array.isArray(tree)) return tree.map((each) => copyOf(each, swap));
  const copy: Json = {};
  for (const key in tree) copy[key] = copyOf(tree[key], swap);
  return copy;
}

for (const parser of [require("dynalite/db/conditionParser"), require("dynalite/db/updateParser")]) {
  const { parse } = parser;
  const parsed = new LRUCache<string, { tree: Json; tokens: string[] }>({ max: 1000 });
  parser.parse = (text: string, { context }: Json) => {
    // Whether these are valid depends on their values, and not only on the types of those.
    if (context.isKeyCondition || /between/i.test(text)) return parse(text, { context });
    const values = Object.entries<Json>(context.attrVals ?? {});
    const id = `${text} ${JSON.stringify(context.attrNames)} ${values.map(([token, value]) => token + Object.keys(value))}`;
    let known = parsed.get(id);
    if (!known) {
      const holes = new Map(values.map(([hole, value]) => [value, { hole }]));
      const tree = copyOf(parse(text, { context }), (node) => holes.get(node));
      known = { tree, tokens: [...new Set(text.match(/[#:]\w+/g))] };
      parsed.set(id, known);
    }
    for (const token of known.tokens)
      delete (token[0] === "#" ? context.unusedAttrNames : context.unusedAttrVals)?.[token];
    return copyOf(known.tree, ({ hole }) => hole && context.attrVals[hole]);
  };
}
