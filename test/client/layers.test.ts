/** The rules of docs/architecture.md, held against the source. */
import { readdirSync, readFileSync } from "node:fs";
import { posix } from "node:path";
import { expect, test } from "vitest";

const read = (path: string) => readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");
const files = readdirSync(new URL("../../shared", import.meta.url), { recursive: true })
  .filter((name) => name.endsWith(".ts"))
  .map((name) => `shared/${name}`);

/** Imports of types count too. */
const importsOf = (file: string) =>
  [...read(file).matchAll(/from "(\.[^"]+)"/g)].map(([, path]) => posix.join(posix.dirname(file), path));

test("a folder imports only from the folders that the architecture page allows it", () => {
  const rows = [...read("docs/architecture.md").matchAll(/^\| `(shared\/[\w/]+)` \|.*\| (.*) \|$/gm)];
  const folders = rows.map(([, folder]) => folder);
  const isAllowed = (from: string, to: string) => {
    const rule = rows.find(([, folder]) => folder === from)?.[2] ?? "";
    const isSameSide = from.startsWith("shared/server") === to.startsWith("shared/server");
    const isAbove = isSameSide && folders.indexOf(to) < folders.indexOf(from);
    const isBase = (folder: string) => /^shared\/(runtime|contract)$/.test(folder);
    return from === to || (isBase(to) && !isBase(from)) || (rule.includes("above") && isAbove);
  };
  expect([...new Set(files.map(posix.dirname))].sort()).toEqual(folders.toSorted());
  const wrong = files.flatMap((file) =>
    importsOf(file).flatMap((to) => (isAllowed(posix.dirname(file), posix.dirname(to)) ? [] : `${file} → ${to}`)),
  );
  expect(wrong).toEqual([]);
});

test("no file imports itself, by any chain", () => {
  const cleared = new Set<string>();
  function visit(file: string, chain: string[]) {
    expect(chain, chain.join(" → ")).not.toContain(file);
    if (!cleared.has(file)) for (const next of importsOf(file)) visit(next, [...chain, file]);
    cleared.add(file);
  }
  for (const file of files) visit(file, []);
});

test("every export of the client's entry points has a doc comment", () => {
  const exported = ["client/exports", "client/index", "http/index", "client/lambda"].flatMap((entry) =>
    [...read(`shared/${entry}.ts`).matchAll(/export (?:type )?\{([^}]+)\} from "([^"]+)"/g)].flatMap(
      ([, names, path]) =>
        names.match(/\w+(?=\s*(,|$))/g).map((name) => ({ name, path: posix.join("shared", entry, "..", path) })),
    ),
  );
  const bare = exported.filter(({ name, path }) => {
    const declaration = new RegExp(`\\*/\\nexport (type|interface|class|function) ${name}\\b`);
    return !declaration.test(read(path));
  });
  expect(exported.length).toBeGreaterThan(50);
  expect(bare).toEqual([]);
});
