import { InvalidArgumentError } from "commander";
import ms, { type StringValue } from "ms";

/** A flag's parser. The unit is required: 30 is seconds to `timeout`, and milliseconds to Tenure's API. */
export function duration(least: StringValue, most: StringValue): (text: string) => number {
  return (text) => {
    if (!/^\d{1,12}(\.\d{1,6})?(ms|s|m|h|d)$/.test(text))
      throw new InvalidArgumentError("It must be a number and a unit, such as 500ms, 30s, 5m, 2h or 1d.");
    const value = Math.round(ms(text as StringValue));
    if (value < ms(least) || value > ms(most)) throw new InvalidArgumentError(`It must be from ${least} to ${most}.`);
    return value;
  };
}

/** `now` is the service's, so that a wrong clock here cannot mislead. */
export function relative(at: number, now: number): string {
  return at > now ? `in ${ms(at - now)}` : `${ms(now - at)} ago`;
}

export function moment(at: number, now: number): string {
  return `${new Date(at).toISOString()} (${relative(at, now)})`;
}
