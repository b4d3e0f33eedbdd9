/** Checks a flag by the rule of the option that it sets. */
import { InvalidArgumentError } from "commander";
import type * as z from "zod/mini";

export function text<T>(rule: z.ZodMiniType<T>): (value: unknown) => T {
  return (value) => {
    const { data, error } = rule.safeParse(value);
    if (error) throw new InvalidArgumentError(`It ${error.issues[0]?.message}.`);
    return data;
  };
}

/** Digits only: `Number` would also take an empty string, as 0. */
export function number(rule: z.ZodMiniType<number>): (value: string) => number {
  return (value) => text(rule)(/^\d+$/.test(value) ? Number(value) : value);
}

export function upperCase<T>(rule: z.ZodMiniType<T>): (value: string) => T {
  return (value) => text(rule)(value.toUpperCase());
}
