/** Writes docs/ablations.md and its plots. Every number and verdict in it comes from the runs. */

import { cpus } from "node:os";
import { basename, join } from "node:path";
import { rowsChart } from "../../report/charts.ts";
import { decimal } from "../../report/numbers.ts";
import { atLast, bySeed, estimate, pairedTables, withMargin } from "../../report/paired.ts";
import { PAPER_CAVEAT, paperFiguresFor } from "../../report/paper.ts";
import type { Pool } from "../../report/pool.ts";
import type { Table } from "../../report/table.ts";
import { mean } from "../../trainers/metrics/statistics.ts";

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

function detailsTable(pools: readonly Pool[]): Table {
  const overPools = (read: Parameters<typeof bySeed>[1]): string[] =>
    pools.map((pool) => withMargin(estimate(bySeed(pool, read).values())));
  const seconds = ({ runs }: Pool): string =>
    mean(
      runs.map(({ iterations }) => iterations.reduce((sum, line) => sum + (line.seconds ?? 0), 0)),
    )
      .toFixed(0);
  const paper = ({ runs: [{ evaluation, config }] }: Pool): string =>
    decimal(
      paperFiguresFor(evaluation!, config).find(({ measure, attempt }) =>
        measure === "success" && attempt === config.attempts
      )?.value,
    );
  const columns = [
    { heading: "variant", cells: pools.map(({ label }) => label) },
    { heading: "success, attempt 1", cells: overPools(({ success }) => success[0]) },
    { heading: "reward, attempt 1", cells: overPools(({ latestReward }) => latestReward[0]) },
    { heading: "exploitability", cells: overPools(({ exploitability }) => exploitability) },
    { heading: "seconds", cells: pools.map(seconds) },
    // An ablation has MAGE's method, but the paper's figure is not for it.
    {
      heading: "the paper's last success",
      cells: pools.map((pool) => pool.label === pool.runs[0].config.method ? paper(pool) : "-"),
    },
  ];
  return {
    caption: "First attempt and cost",
    columns: columns.filter(({ cells }) => cells.some((cell) => cell !== "-")),
    notes: [],
  };
}

/** Writes the study's plot, and returns its section. */
async function section(folder: string, { config: file, pools }: Study): Promise<string> {
  const [title, description] = (await Deno.readTextFile(file)).split("\n", 2).map((line) =>
    line.slice(2)
  );
  const { runs } = pools[0], [{ config, evaluation }] = runs, name = basename(file, ".toml");
  // Where a win does not end a rollout, nearly all are won at some attempt.
  const [measure, unit] = config.stopOnWin
    ? ["success", "success"] as const
    : ["latestReward", "reward"] as const;
  const series = (["agent", "control"] as const).map((whose) => ({
    name: whose,
    estimates: pools.map((pool) => estimate(bySeed(pool, atLast(measure, whose)).values()) ?? null),
  }));
  const plot = rowsChart(pools.map(({ label }) => label), series, false)!;
  await Deno.writeTextFile(join(folder, "plots", `${name}.svg`), plot.source);

  const ceiling = evaluation!.ceiling?.[unit]?.at(-1);
  const facts = [
    description,
    `A run has ${config.iterations} iterations of ${config.groups} groups, and plays ${
      evaluation!.instances
    } held-out instances.`,
    `The seeds are ${runs.map(({ config }) => config.seed).join(", ")}.`,
    ...ceiling === undefined
      ? []
      : [`The ceiling of the last attempt's ${unit} is ${decimal(ceiling)}.`],
    `[\`${name}.toml\`](../bench/study/${name}.toml) defines the variants.`,
  ];
  return [
    `## ${title}`,
    facts.join(" "),
    `![${title}: each variant's ${unit} at the last attempt, with its control](plots/${name}.svg)`,
    ...[...pairedTables(pools), detailsTable(pools)].map(markdown),
  ].join("\n\n");
}

function introduction(): string {
  return `# Methods and ablations

\`deno task results\` writes this page. It runs a [sweep](sweeps.md) for each task, which trains the built-in model with each variant of [the method](method.md#baselines-and-ablations), and resumes if it is stopped. These runs were on ${
    cpus()[0].model.trim()
  }, with Deno ${Deno.version.deno}.

- Each figure is a mean over seeds, ± its 95% interval (Student's t). A difference is from MAGE, seed by seed. Its verdict is \`higher\` or \`lower\` only where its interval leaves out 0. Of equal variants, one in twenty gets such a verdict by chance.
- Every trained variant may play the same number of attempts. The results of the default budgets are in [results.md](results.md).
- The control is the same agent with its memory wiped between attempts. Exploitability is that of the first attempt, in the game's reward units. Seconds are those of a run's iterations.
- The paper's figures are ${PAPER_CAVEAT}`;
}

/** Returns the page's path. */
export async function writePage(folder: string, studies: readonly Study[]): Promise<string> {
  await Deno.mkdir(join(folder, "plots"), { recursive: true });
  const sections = await Promise.all(studies.map((study) => section(folder, study)));
  const path = join(folder, "ablations.md");
  await Deno.writeTextFile(path, `${[introduction(), ...sections].join("\n\n")}\n`);
  await new Deno.Command(Deno.execPath(), { args: ["fmt", "--quiet", path] }).output();
  return path;
}
