import { Command } from "commander";
import { quote } from "../../../shared/contract/errors.ts";
import { isObject } from "../../../shared/contract/fields.ts";
import { limits } from "../../../shared/contract/limits.ts";
import {
  type Input,
  isOperationName,
  type OperationName,
  operationNames,
  operations,
} from "../../../shared/contract/operations.ts";
import { Failure } from "../operator/failure.ts";
import { table } from "./output.ts";
import { examples, type Session } from "./session.ts";

export function callCommand(session: Session): Command {
  const summaries = (): string[] => table(operationNames.map((name) => ["", name, operations[name].summary]));
  return new Command("call")
    .description("Call any operation, signed, and write its result as JSON.")
    .argument("<operation>")
    .argument("[json]", "the input, or - for standard input (default: standard input, unless it is a terminal)")
    .addHelpText("after", () => `\nOperations:\n${summaries().join("\n")}`)
    .addHelpText(
      "after",
      examples(`tenure call retrieveRecord '{"primaryKey":"call-1"}'`, "tenure call storeRecord < record.json"),
    )
    .action(async (name: string, json: string | undefined) => {
      session.useJson();
      if (!isOperationName(name))
        throw new Failure("USAGE", `there is no operation ${quote(name)}; \`tenure call --help\` lists them`);
      const tenure = session.connect();
      const input = withCluster(session, name, parse(await inputText(session, json)));
      await session.output.json(await tenure.call(name, input as Input<OperationName>));
    });
}

async function inputText({ surroundings }: Session, json: string | undefined): Promise<string> {
  if (json !== undefined && json !== "-") return json;
  const stdin = surroundings.stdin();
  if (json === undefined && stdin.isTTY) return "";
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of stdin) {
    bytes += chunk.length;
    if (bytes > limits.bodyBytes) throw new Failure("USAGE", "the input is over the limit of 1 MiB");
    chunks.push(chunk);
  }
  try {
    // Keys are compared byte for byte, so a bad byte must not quietly become another character.
    return new TextDecoder("utf-8", { fatal: true }).decode(Buffer.concat(chunks));
  } catch {
    throw new Failure("USAGE", "the input is not UTF-8");
  }
}

function parse(text: string): object {
  let input: unknown;
  try {
    input = text.trim() === "" ? {} : JSON.parse(text);
  } catch (error) {
    throw new Failure("USAGE", `the input is not JSON: ${(error as Error).message}`);
  }
  if (!isObject(input)) throw new Failure("USAGE", "the input must be a JSON object");
  return input as object;
}

function withCluster(session: Session, name: OperationName, input: { cluster?: unknown }): object {
  if (!session.isClusterGiven || !("cluster" in operations[name].input.shape)) return input;
  if ((input.cluster ?? session.cluster) !== session.cluster)
    throw new Failure("USAGE", "--cluster and the input's cluster differ");
  return { ...input, cluster: session.cluster };
}
