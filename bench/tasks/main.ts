/**
 * Trains the built-in model on tasks in plain words, with default settings, and prints one table.
 *
 *     deno task bench:tasks [TASK…] [--seeds 101,102] [--scale 100] [--set KEY=VALUE]…
 */

import { cpuUsage, resourceUsage } from "node:process";
import { parseArgs } from "node:util";
import { assign } from "../../cli/config/settings.ts";
import { type Environment, type Results, train } from "../../mod.ts";
import { refuse } from "../support/refuse.ts";
import { scaleRewards, type Task, TASKS } from "./tasks.ts";

const HEADINGS = [
  "Task",
  "Seed",
  "Chance",
  "Warm start",
  "Agent",
  "Control",
  "Ceiling",
  "Gap closed",
  "Seconds",
  "CPU seconds",
];

const { values, positionals } = parseArgs({
  args: Deno.args,
  allowPositionals: true,
  options: {
    seeds: { type: "string", default: "101" },
    scale: { type: "string", default: "1" },
    set: { type: "string", multiple: true, default: [] },
  },
});

function printRow(cells: readonly (string | number)[]): void {
  console.log(`| ${cells.join(" | ")} |`);
}

/** Trains one agent, and returns its row. Rewards are in the task's own units, by the last attempt. */
async function measure({ name, path, ceiling: known }: Task, seed: number): Promise<string[]> {
  const scale = Number(values.scale), settings = values.set.reduce(assign, {});
  const env: Environment = (await import(path)).default, out = await Deno.makeTempDir();
  const started = performance.now(), cpuBefore = cpuUsage();
  try {
    const { evaluation } = await train({ ...settings, env: scaleRewards(env, scale), seed, out });
    const seconds = (performance.now() - started) / 1e3, { user, system } = cpuUsage(cpuBefore);
    const last = ({ latestReward }: Results): number => latestReward.at(-1)! / scale;
    const [chance, warmStart, agent, control] = [
      evaluation.chance,
      evaluation.warmStart!,
      evaluation,
      evaluation.control,
    ].map(last);
    const [low, high] = evaluation.intervals.latestReward.at(-1)!;
    const ceiling = known ?? evaluation.ceiling!.reward!.at(-1)!;
    return [
      name,
      `${seed}`,
      ...[chance, warmStart].map((value) => value.toFixed(3)),
      `${agent.toFixed(3)} ± ${((high - low) / 2 / scale).toFixed(3)}`,
      ...[control, ceiling].map((value) => value.toFixed(3)),
      `${(100 * (agent - chance) / (ceiling - chance)).toFixed(0)}%`,
      ...[seconds, (user + system) / 1e6].map((value) => value.toFixed(0)),
    ];
  } finally {
    await Deno.remove(out, { recursive: true });
  }
}

const names = [...new Set(TASKS.flatMap(({ name, set }) => [set, name]))];
const unknown = positionals.find((name) => !names.includes(name));
if (unknown) refuse(`there is no task "${unknown}". Name some of: ${names.join(", ")}`);
const tasks = TASKS.filter(({ name, set }) =>
  positionals.length === 0 || positionals.includes(name) || positionals.includes(set)
);

printRow(HEADINGS);
printRow(HEADINGS.map(() => "-"));
for (const task of tasks) {
  for (const seed of values.seeds.split(",")) printRow(await measure(task, Number(seed)));
}
console.log(`\nPeak memory: ${(resourceUsage().maxRSS / 1e3).toFixed(0)} MB`);
