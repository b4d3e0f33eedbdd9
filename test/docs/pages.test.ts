/** The docs as GitHub would render them. */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import GithubSlugger from "github-slugger";
import { marked } from "marked";
import { expect, test } from "vitest";

const root = new URL("../../", import.meta.url);
const guides = readdirSync(new URL("docs", root)).flatMap((name) => (name.endsWith(".md") ? `docs/${name}` : []));
const pages = ["README.md", "CHANGELOG.md", ...guides];

function partsOf(file, type) {
  const parts = [];
  marked.walkTokens(marked.lexer(readFileSync(file, "utf8")), (token) => {
    if (type.includes(token.type)) parts.push(token);
  });
  return parts;
}

function leadsSomewhere(target) {
  if (!existsSync(target)) return false;
  if (!target.hash) return true;
  const slugger = new GithubSlugger();
  return partsOf(target, ["heading"]).some(({ text }) => `#${slugger.slug(text)}` === target.hash);
}

test.each(pages)("every link in %s leads to a file, and to its heading", (page) => {
  const file = new URL(page, root);
  const links = partsOf(file, ["link", "image"]).map(({ href }) => href);
  expect(links.filter((href) => !/^https?:/.test(href) && !leadsSomewhere(new URL(href, file)))).toEqual([]);
});

test.each(pages)("every table in %s renders, and has as many cells in each row as in its head", (page) => {
  const file = new URL(page, root);
  const takenForProse = partsOf(file, ["paragraph", "text"]).filter(({ raw }) => /^\s*\|.*\|$/m.test(raw));
  expect(takenForProse.map(({ raw }) => raw)).toEqual([]);
  for (const { raw, header } of partsOf(file, ["table"])) {
    const rows = raw.trim().split("\n");
    expect(rows.filter((row) => row.split(/(?<!\\)\|/).length - 2 !== header.length)).toEqual([]);
  }
});

test("the README's tables list every page", () => {
  const rows = partsOf(new URL("README.md", root), ["table"]).flatMap((table) => table.rows);
  expect(rows.map(([first]) => first.tokens[0].href).sort()).toEqual(guides.sort());
});
