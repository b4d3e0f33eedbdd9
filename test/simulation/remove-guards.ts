/** Shows that the simulation can fail: it removes one guard at a time, in a bundle, and looks for a seed that notices. */
import { availableParallelism } from "node:os";
import { Command } from "commander";
import type { Totals } from "./batch.ts";
import { bundleWorker } from "./bundle.ts";
import type { Guard } from "./guard.ts";
import { guards } from "./guards.ts";
import { range, runSeeds } from "./pool.ts";
import { traitsOf } from "./traits.ts";

const command = new Command("npm run simulate:guards --")
  .argument("[words...]", "only the guards whose names have one of these")
  .option("--seeds <count>", "how many suitable seeds to try for each guard", Number, 200)
  .option("--workers <count>", "how many processes to use", Number, availableParallelism())
  .parse();
const { seeds, workers } = command.opts();

const chosen = guards.filter(
  ({ name }) => command.args.length === 0 || command.args.some((word) => name.includes(word)),
);
const drawn = range(1, 2000).map((seed) => ({ seed, traits: traitsOf(seed) }));
const seedsFor = ({ needs = [] }: Guard) =>
  drawn.flatMap(({ seed, traits }) => (needs.every((trait) => traits.has(trait)) ? seed : [])).slice(0, seeds);

let caught = 0;
for (const guard of chosen) {
  const script = await bundleWorker(guard.edits);
  let failure: Totals["failures"][number] | undefined;
  for (const candidates of [[guard.seed], seedsFor(guard)]) {
    if (failure) break;
    await runSeeds(script, candidates, workers, ({ failures }) => {
      // An edit that merely makes the code throw would prove nothing.
      failure ??= failures.find(({ promises }) => !promises.includes("No bug"));
      return failure !== undefined;
    });
  }
  if (failure) caught++;
  console.log(
    `${guard.name}: ${failure ? `seed ${failure.seed} breaks ${failure.promises.join(", ")}` : "NOT CAUGHT"}`,
  );
}
console.log(`${caught} of ${chosen.length} removals were caught`);
process.exitCode = caught === chosen.length ? 0 : 1;
