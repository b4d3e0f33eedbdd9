import { Command } from "commander";
import type { Calls } from "../../../shared/client/core/paging.ts";
import { hasCode, TenureError } from "../../../shared/contract/errors.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import { probeConcurrency } from "../operator/concurrency.ts";
import { CHECK_CLUSTER, Proof, proofSteps } from "../operator/proof.ts";
import { describe } from "./output.ts";
import { examples, type Session } from "./session.ts";

interface Sample {
  latencyMs: number;
  /** The service's clock less this machine's. It is right to within half the latency. */
  clockAheadMs: number;
}

interface Finding {
  name: string;
  outcome: "ok" | "FAILED";
  detail: string;
}

function timed(calls: Calls, samples: Sample[]): Calls {
  return {
    async call(name, input) {
      // In this order, a pause between the two counts as latency, and so is within the error that is stated.
      const [startedAt, sentAt] = [systemRuntime.monotonic(), systemRuntime.now()];
      const result = await calls.call(name, input).catch((error: unknown) => {
        // The gateway's own refusal does not say which route it was.
        throw hasCode(error, "FORBIDDEN")
          ? new TenureError("FORBIDDEN", `${name} is not allowed: ${error.message}`, { cause: error })
          : error;
      });
      const latencyMs = systemRuntime.monotonic() - startedAt;
      samples.push({ latencyMs, clockAheadMs: (result as { now: number }).now - sentAt - latencyMs / 2 });
      return result;
    },
  };
}

function summaryOf(
  samples: Sample[],
): { calls: number; medianMs: number; slowestMs: number; clockAheadMs: number; clockErrorMs: number } | null {
  const sorted = samples.toSorted((a, b) => a.latencyMs - b.latencyMs);
  const [fastest] = sorted;
  if (!fastest) return null;
  const at = (index: number): number => Math.round(sorted.at(index)?.latencyMs ?? 0);
  const clock = { clockAheadMs: Math.round(fastest.clockAheadMs) || 0, clockErrorMs: Math.ceil(fastest.latencyMs / 2) };
  return { calls: sorted.length, medianMs: at(sorted.length >> 1), slowestMs: at(-1), ...clock };
}

export function checkCommand(session: Session): Command {
  return new Command("check")
    .summary("Prove that a deployment works.")
    .description(
      `Run a short proof against a deployment, in the cluster ${CHECK_CLUSTER}, and clean up. It is safe in production.`,
    )
    .addHelpText("after", examples("tenure check", "tenure check --name-prefix tenure --region eu-west-2"))
    .action(() => check(session));
}

async function check(session: Session): Promise<void> {
  const samples: Sample[] = [];
  const { tenure, context } = session.open();
  const proof = new Proof(timed(tenure, samples));
  const findings: Finding[] = [];
  const errors: unknown[] = [];
  async function run(name: string, step: () => Promise<string>): Promise<void> {
    const finding = await step().then(
      (detail): Finding => ({ name, outcome: "ok", detail }),
      (error: unknown): Finding => {
        errors.push(error);
        return { name, outcome: "FAILED", detail: describe(error).message };
      },
    );
    findings.push(finding);
    if (!session.wantsJson)
      await session.output.lines([`${finding.outcome.padEnd(8)}${name.padEnd(15)}${finding.detail}`]);
  }

  for (const [name, method] of Object.entries(proofSteps))
    if (errors.length === 0) await run(name, () => proof[method]());
  await run("clean-up", () => proof.cleanUp());
  if (errors.length === 0) await run("concurrency", () => probeConcurrency(context.caller));
  const timing = summaryOf(samples);
  await session.show({ passed: errors.length === 0, steps: findings, timing }, () => [
    "",
    ...(timing
      ? [
          `Latency over ${timing.calls} calls: median ${timing.medianMs} ms, slowest ${timing.slowestMs} ms.`,
          `The service's clock less this machine's: ${timing.clockAheadMs} ms, give or take ${timing.clockErrorMs}.`,
        ]
      : []),
    `The check ${errors.length === 0 ? "passed" : "failed"}.`,
  ]);
  if (errors.length > 0) throw errors[0];
}
