/** Writes docs/ablations.md and its plots. Every number and verdict in it comes from the runs. */

import { cpus } from "node:os";
import { basename, join } from "node:path";
import { rowsChart } from "../../report/charts.ts";
import { count, decimal } from "../../report/numbers.ts";
import { atLast, bySeed, estimate, pairedTables } from "../../report/paired.ts";
import type { Pool } from "../../report/pool.ts";
import type { RunRecord } from "../../report/record.ts";
import type { Column, Table } from "../../report/table.ts";
import { mean } from "../../trainers/metrics/statistics.ts";
import { answerClaims, claimsTable } from "./claims.ts";

/** A finished sweep. Its config opens with two lines of comment: a title and a description. */
export interface Study {
  config: string;
  pools: Pool[];
}

export function listConfigs(): string[] {
  return [...Deno.readDirSync(import.meta.dirname!)].map(({ name }) =>
    join(import.meta.dirname!, name)
  )
    .filter((path) => path.endsWith(".toml")).sort();
}

function markdown({ caption, columns, warnings = [] }: Table): string {
  const rows = [
    columns.map(({ heading }) => heading),
    columns.map(() => "---"),
    ...columns[0].cells.map((_, row) => columns.map(({ cells }) => cells[row])),
  ];
  const table = rows.map((cells) => `| ${cells.join(" | ")} |`).join("\n");
  return [`### ${caption}`, table, ...warnings.map((text) => `**Warning:** ${text}`)].join("\n\n");
}

/** The paired table of rewards, with each variant's first attempt, chosen settings and cost. */
function resultsTable(pools: readonly Pool[]): Table {
  const paired = pairedTables(pools).at(-1)!;
  const column = (heading: string, read: (pool: Pool) => string | number): Column => (
    { heading, cells: pools.map((pool) => `${read(pool)}`) }
  );
  const overSeeds = (pool: Pool, read: Parameters<typeof bySeed>[1]): string =>
    decimal(estimate(bySeed(pool, read).values())?.value);
  const seconds = ({ iterations }: RunRecord): number =>
    iterations.reduce((sum, line) => sum + (line.seconds ?? 0), 0);
  const columns = [
    ...paired.columns.filter(({ heading }) => heading !== "seeds"),
    column("attempt 1", (pool) => overSeeds(pool, ({ latestReward }) => latestReward[0])),
    column(
      "warm start",
      (pool) => overSeeds(pool, ({ warmStart }) => warmStart?.latestReward.at(-1)),
    ),
    column("rate", ({ runs }) => runs[0].config.update.learningRate),
    column("entropy", ({ runs }) => runs[0].config.update.entropy),
    column("seconds", ({ runs }) => mean(runs.map(seconds)).toFixed(0)),
  ];
  return { ...paired, columns };
}

function readHeading(config: string): { title: string; description: string } {
  const [title, description] = Deno.readTextFileSync(config).split("\n", 2).map((line) =>
    line.slice(2)
  );
  return { title, description };
}

/** Writes the study's plot, and returns its section. */
async function section(folder: string, { config: file, pools }: Study): Promise<string> {
  const { title, description } = readHeading(file);
  const { runs } = pools[0], [{ config, evaluation }] = runs, name = basename(file, ".toml");
  const series = (["agent", "control"] as const).map((whose) => ({
    name: whose,
    estimates: pools.map((pool) =>
      estimate(bySeed(pool, atLast("latestReward", whose)).values()) ?? null
    ),
  }));
  const plot = rowsChart(pools.map(({ label }) => label), series, false)!;
  await Deno.writeTextFile(join(folder, "plots", `${name}.svg`), plot.source);

  const ceiling = evaluation!.ceiling?.reward?.at(-1);
  const facts = [
    description,
    `A run has ${config.iterations} iterations of ${config.groups} groups, and plays ${
      count(evaluation!.instances)
    } held-out instances.`,
    `The seeds are ${runs.map(({ config }) => config.seed).join(", ")}.`,
    ...ceiling === undefined ? [] : [`The last attempt's ceiling is ${decimal(ceiling)}.`],
    `[\`${name}.toml\`](../bench/study/${name}.toml) defines the variants.`,
  ];
  return [
    `## ${title}`,
    facts.join(" "),
    `![${title}: each variant's reward at the last attempt, with its control](plots/${name}.svg)`,
    markdown(resultsTable(pools)),
  ].join("\n\n");
}

function introduction(studies: readonly Study[]): string {
  const tasks = studies.map(({ config, pools }) => ({ title: readHeading(config).title, pools }));
  return `# Methods and ablations

This page tests the paper's three claims on the built-in model, with the variants of [the method](method.md#baselines-and-ablations). A model of 0.1M weights may answer otherwise than one of 4B.

${answerClaims(tasks).map((answer) => `- ${answer}`).join("\n")}

${markdown(claimsTable(tasks))}

## How it is measured

\`deno task results\` runs two [sweeps](sweeps.md) for each task and writes this page. It resumes if it is stopped. These runs were on ${
    cpus()[0].model.trim()
  }, with Deno ${Deno.version.deno}.

- **Tuning.** Every variant tries the same two rates and two entropy bonuses on the config's one to three seeds, which the comparison never uses. It keeps the pair that scores best on training instances, against the opponents that it trained on. The intervals leave out the luck of that choice.
- **Budget.** Every variant may play the same number of attempts, and too few to reach the ceiling. A seed's variants share one warm start, except that \`gigpo\` and \`grpo\` share one with no memory, and \`single-opponent\` has its own.
- **Figures.** Each is a mean over seeds, ± its 95% interval (Student's t). A difference is taken seed by seed, and is clear only where its interval leaves out 0. Of equal variants, one pair in twenty differs clearly by chance. The control is the same agent with its memory wiped between attempts.
- **Returns.** Both discounts are 1, where the paper has 0.95 and 0.6. Where every failure earns the same and a win ends the rollout, \`mage\` and \`lamer\` are one rule, and differ by exactly 0.
- **Normalization.** A group of \`mage\` meets one opponent, so its baseline is that opponent's already. Only groups that mix opponents can lack the agent-specific normalization.`;
}

/** Returns the page's path. */
export async function writePage(folder: string, studies: readonly Study[]): Promise<string> {
  await Deno.mkdir(join(folder, "plots"), { recursive: true });
  const sections = await Promise.all(studies.map((study) => section(folder, study)));
  const path = join(folder, "ablations.md");
  await Deno.writeTextFile(path, `${[introduction(studies), ...sections].join("\n\n")}\n`);
  await new Deno.Command(Deno.execPath(), { args: ["fmt", "--quiet", path] }).output();
  return path;
}
