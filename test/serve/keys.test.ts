import { expect, test } from "vitest";
import { keyOf, keyPattern } from "../../infra/tools/serve/keys.ts";
import { couldBeUnder } from "../../infra/tools/serve/paths.ts";

const REFUSED = Symbol("refused");

function find(patterns: string[], url: string, given: Record<string, string[]> = {}) {
  const request = { url, headersDistinct: given, headers: { cookie: given.cookie?.join("; ") } };
  try {
    return keyOf(patterns.map(keyPattern), request);
  } catch {
    return REFUSED;
  }
}

test.for([
  ["é a", ["/rooms/%C3%A9%20a", "/rooms/%c3%a9%20%61/lines?x=/rooms/b"]],
  [
    "a",
    [
      "/rooms/a",
      "/rooms/a/",
      "/ROOMS/a",
      "/%72ooms/a",
      "//rooms//a",
      "http://x.test/rooms/a",
      "/x/../rooms/a",
      "//x/rooms/a",
      "/rooms;v=1/a",
      "/rooms%2Fa",
      "\\rooms\\a",
    ],
  ],
  ["100%25", ["/rooms/100%2525"]],
  ["a;b+c", ["/rooms/a%3Bb+c"]],
  [undefined, ["/", "/rooms", "/rooms/", "/roomsx/a", "/x/rooms/a", "/?/rooms/a", "*", "/%ff"]],
  [
    REFUSED,
    [
      "/rooms/a/../b",
      "/rooms/a/%2e%2E/b",
      "/rooms/a%2Fb",
      "/rooms/a%5Cb",
      "/rooms/a;b",
      "/rooms/a#b",
      "/rooms/%ff",
      "/rooms/100%",
    ],
  ],
])("in a path, each spelling gives %s", ([key, urls]) => {
  expect(Object.fromEntries(urls.map((url) => [url, find(["/rooms/:key"], url)]))).toEqual(
    Object.fromEntries(urls.map((url) => [url, key])),
  );
});

test("a header, a cookie and a query spell one key as a path does, and the first pattern that finds one counts", () => {
  const patterns = [" Header: X-Room ", "cookie:room", "query:room", "/teams/*/docs/{key}/*"];
  const found = [
    find(patterns, "/teams/1/docs/other", { "x-room": ["\xc3\xa9 a", "%C3%A9%20a"] }),
    find(patterns, "/?room=other", { cookie: ["broom=x", 'room="%C3%A9%20a"'] }),
    find(patterns, "/?broom=x&r%6Fom=%C3%A9+a"),
    find(patterns, "/teams/1/docs/%C3%A9%20a"),
  ];
  expect(found).toEqual(Array(4).fill("é a"));
  const doubtful = [
    find(patterns, "/?room=a&room=b"),
    find(patterns, "/?room="),
    find(patterns, "/", { "x-room": ["a", "b"] }),
    find(patterns, "/", { cookie: ["room=a", "room=b"] }),
  ];
  expect(doubtful).toEqual(Array(4).fill(REFUSED));
});

test.for([
  ["/rooms/:id", /must have :key/],
  ["/rooms/x:key", /must have :key/],
  ["/:key/:key", /once/],
  ["/:key?x=1", /must have :key/],
  ["rooms/:key", /such as \/rooms\/:key/],
  ["constructor:x", /such as/],
  ["header:", /such as/],
  ["header:a b", /name of a header/],
  ["header:Tenure_Key", /Tenure's own/],
])("the pattern %s is refused", ([pattern, why]) => {
  expect(() => keyPattern(pattern)).toThrow(why);
});

test("no spelling of the hooks' path passes for another", () => {
  const spellings = [
    "/app/hooks",
    "/app/hooks/timer?x",
    "/APP/Hooks/",
    "//app//hooks/timer",
    "/app/%68ooks/timer",
    "/app%2Fhooks%2ftimer",
    "/app/%2568ooks/x",
    "/x/../app/./hooks/timer",
    "/x/%2e%2e/app/hooks",
    "/x/..;/app/hooks",
    "/app;a/hooks;b/timer",
    "/app\\hooks\\timer",
    "//host/app/hooks/timer",
    "http://x/app/hooks/timer",
    "/app/hooks/../x",
    "/app/hooks%20/timer",
    "/app/hooks%00/timer",
    "/app/hooks#x",
  ];
  const others = ["/app", "/app/hooksmith", "/x/app/hooks", "/app/x?/app/hooks", "/rooms/%ff"];
  expect([...spellings, ...others].filter((target) => couldBeUnder(["app", "hooks"], target))).toEqual(spellings);
});
