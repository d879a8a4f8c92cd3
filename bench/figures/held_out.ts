/**
 * Compares runs on every instance of a small held-out set. Rollouts of one game or product are not
 * independent, so the intervals resample those units, and differences are paired by them.
 */

import type { Environment } from "../../envs/environment.ts";
import { dot, sum } from "../../envs/numbers.ts";
import { RandomStream } from "../../kernels/random.ts";
import { evaluate } from "../../mod.ts";

const MIN_ROLLOUTS = 8, RESAMPLES = 4000;

/** Each unit's instances. */
export type Units = readonly (readonly number[])[];
/** For each unit, the share of its rollouts won within 1, 2, … attempts. */
export type Successes = number[][];

interface Protocol {
  seed: number;
  attempts: number;
}

async function playRun(
  run: string,
  env: Environment,
  units: Units,
  protocol: Protocol,
): Promise<[agent: Successes, control: Successes]> {
  const agent: Successes = [], control: Successes = [];
  for (const unit of units) {
    const play: Environment["play"] = (setup) =>
      env.play({ ...setup, instance: unit[setup.instance % unit.length] });
    const result = await evaluate(run, {
      env: { ...env, play },
      ...protocol,
      instances: Math.max(MIN_ROLLOUTS, unit.length),
      solve: false,
      backend: "cpu",
      threads: 1,
    });
    agent.push(result.success);
    control.push(result.control.success);
  }
  return [agent, control];
}

/** A weighted mean over units, with its 95% percentile bootstrap interval. */
function estimate(values: readonly number[], weights: readonly number[]): string {
  const random = new RandomStream(0);
  const meanOf = (picks: readonly number[]): number => {
    const picked = picks.map((at) => weights[at]);
    return dot(picked, picks.map((at) => values[at])) / sum(picked);
  };
  const means = Float64Array.from(
    { length: RESAMPLES },
    () => meanOf(values.map(() => random.int(values.length))),
  ).sort();
  const [low, high] = [0.025, 0.975].map((share) => means[Math.floor(share * RESAMPLES)]);
  return `${meanOf([...values.keys()]).toFixed(3)} [${low.toFixed(3)}, ${high.toFixed(3)}]`;
}

export function heading(attempts: number): string {
  return ["who", ...Array.from({ length: attempts }, (_, at) => `success@${at + 1}`)].join(" | ");
}

/** Prints success within each attempt, with every instance weighted equally. */
export function report(name: string, successes: Successes, units: Units): void {
  const sizes = units.map(({ length }) => length);
  const cells = Array.from(
    successes[0],
    (_, attempt) => estimate(successes.map((row) => row[attempt]), sizes),
  );
  console.log([name, ...cells].join(" | "));
}

function difference(a: Successes, b: Successes): Successes {
  return a.map((row, unit) => row.map((share, attempt) => share - b[unit][attempt]));
}

/** Prints each run, its control, and how far it is above that control and the first run. */
export async function compareRuns(
  runs: readonly string[],
  env: Environment,
  units: Units,
  protocol: Protocol,
): Promise<void> {
  let first: Successes | undefined;
  for (const run of runs) {
    const [agent, control] = await playRun(run, env, units, protocol);
    report(run, agent, units);
    report("  its control", control, units);
    report("  minus its control", difference(agent, control), units);
    if (first) report(`  minus ${runs[0]}`, difference(agent, first), units);
    first ??= agent;
  }
}
