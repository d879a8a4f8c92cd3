/**
 * Trains on the Python libraries' games, on numeric actions and on a data set, and prints each
 * evaluation with its control and its wall time.
 *
 *     deno run -A bench/bridges/learning.ts [--seed N] [--out DIR] [--set KEY=VALUE]… [TASK]…
 *
 * Without a task it runs all but `sums`, which downloads SmolLM2.
 */

import { join } from "node:path";
import { parseArgs } from "node:util";
import { assign } from "../../cli/config/settings.ts";
import { tableText } from "../../cli/output/table.ts";
import { type Config, evaluate, type Evaluation, train, type TrainOptions } from "../../mod.ts";
import { attemptsTable } from "../../report/results.ts";
import { listVerdict } from "../../report/verdict.ts";
import { refuse } from "../support/refuse.ts";
import { runPython } from "./python.ts";

const { values, positionals } = parseArgs({
  args: Deno.args,
  allowPositionals: true,
  options: {
    seed: { type: "string", default: "0" },
    out: { type: "string", default: "runs/bridges" },
    set: { type: "string", multiple: true, default: [] },
  },
});
const QUESTIONS = join(values.out, "sums.jsonl");
const CODES = [1, 2, 3, 4].flatMap((a, _, all) => all.flatMap((b) => a === b ? [] : `[${a} ${b}]`));
const STYLES = ["prefer:Raise,Call", "prefer:Call", "prefer:Fold,Call", "random", "cfr:100"];

/** A TextArena game allows one guess more than its `max_turns`. */
const TASKS: Record<string, TrainOptions> = {
  guess: {
    env: {
      name: "textarena:GuessTheNumber-v0",
      max_number: 16,
      max_turns: 1,
      actions: Array.from({ length: 16 }, (_, index) => `[${index + 1}]`),
    },
  },
  mastermind: {
    env: {
      name: "textarena:Mastermind-v0",
      code_length: 2,
      num_numbers: 4,
      max_turns: 1,
      actions: CODES,
    },
  },
  leduc: {
    env: "openspiel:leduc_poker",
    opponents: Object.fromEntries(STYLES.map((name) => [name, 1])),
    freshInstances: true,
    evaluation: { instances: 8192 },
  },
  aim: { env: import.meta.resolve("../../examples/aim.ts") },
  // Its 200 steps are played as 20 turns. Nothing is hidden, so there is one attempt.
  pendulum: { env: { name: "gym:Pendulum-v1", repeat: 10, decimals: 1 }, attempts: 1 },
  sums: {
    env: { name: "dataset", data: QUESTIONS, numbers: [{ min: -99, max: 199 }] },
    model: "HuggingFaceTB/SmolLM2-135M-Instruct",
    attempts: 1,
    groupSize: 32,
    update: { learningRate: 5e-4 },
    evaluation: { instances: 400, checkpointInstances: 0 },
  },
};

function show(title: string, evaluation: Evaluation, config: Config): void {
  const table = tableText(attemptsTable(evaluation, config));
  console.log(`\n## ${title}\n\n${table}\n\n${listVerdict(evaluation, config).join("\n")}`);
}

async function run(task: string, options: TrainOptions): Promise<void> {
  const start = performance.now(), seed = Number(values.seed);
  const out = join(values.out, `${task}-${seed}`);
  const { config, evaluation } = await train({ ...options, seed, out });
  show(`${task}, in ${Math.round((performance.now() - start) / 1000)} s`, evaluation, config);
  // Against one opponent, the ceiling is the exact value of a best response to it.
  for (const opponent of Object.keys(config.opponents)) {
    const { instances } = config.evaluation;
    show(`${task} against ${opponent}`, await evaluate(out, { opponent, instances }), config);
  }
}

const tasks = positionals.length > 0
  ? positionals
  : Object.keys(TASKS).filter((task) => task !== "sums");
if (!tasks.every((task) => task in TASKS)) refuse(`the tasks are ${Object.keys(TASKS).join(", ")}`);
for (const task of tasks) {
  const options: TrainOptions = values.set.reduce(assign, { ...TASKS[task] });
  if (task === "sums") {
    await Deno.mkdir(values.out, { recursive: true });
    await Deno.writeTextFile(QUESTIONS, await runPython("write_questions.py"));
    await run("sums-untrained", { ...options, iterations: 0 });
  }
  await run(task, options);
}
