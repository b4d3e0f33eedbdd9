/** The settings that people paste. Spaces and line breaks around one are dropped, and one that cannot work is refused by name. */
import * as z from "zod/mini";
import { TenureError } from "../../contract/errors.ts";

type Rule = z.ZodMiniString<string>;

function pasted(error: string, isValid: (text: string) => boolean): Rule {
  return z.string({ error }).check(z.trim(), z.refine(isValid, { error }));
}

function matching(pattern: RegExp, error: string): Rule {
  return pasted(error, (text) => pattern.test(text));
}

/** It becomes part of a header, and of a host name. */
export const region = matching(/^[a-z\d-]{1,63}$/, "must be a Region's code such as eu-west-2, with no quotes");
export const profile = matching(/^[^\p{Cc}"“”‘’]+$/u, "must be a profile's name, with no quotes");
/** The start of a function's name, or of its ARN. */
export const namePrefix = matching(
  /^([\w-]+:)*[\w-]{1,56}$/,
  "must be the deployment's prefix, of up to 56 letters, digits and hyphens, or the start of a function's ARN",
);
/** A part of a set of AWS keys: printable ASCII, with no space or quote. */
export const keyText = matching(/^[!#-&(-~]+$/, "must be text with no spaces, quotes or line breaks in it");
/** A URL's parser would take a quote for part of the host or the path. */
export const address = pasted(
  "must be a URL such as http://127.0.0.1:4600, with no quotes",
  (text) => /^https?:\/\/[^"“”‘’]+$/i.test(text) && URL.canParse(text),
);

/** For a setting that is not an option. The error calls it `name`. */
export function checked(name: string, rule: Rule, text: string | undefined): string {
  const { data, error } = rule.safeParse(text);
  if (error) throw new TenureError("INVALID_INPUT", `${name} ${error.issues[0]?.message}`);
  return data;
}

/** The first of these variables that is not blank. */
export function fromEnvironment(rule: Rule, ...names: string[]): string | undefined {
  const name = names.find((each) => process.env[each]?.trim());
  return name && checked(name, rule, process.env[name]);
}
