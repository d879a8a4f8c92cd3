/** Writes the results page and its plots. Every number and verdict in it comes from the findings. */

import { cpus } from "node:os";
import { join } from "node:path";
import * as Plot from "npm:@observablehq/plot@0.6.19";
import type { Results } from "../../mod.ts";
import { PAPER_FIGURES } from "../../report/paper.ts";
import { plotSvg } from "../../report/plot.ts";
import { mean } from "../../trainers/metrics/statistics.ts";
import { difference, type Estimate, estimate, show, verdict } from "./estimate.ts";
import {
  ABLATIONS,
  type Findings,
  type Game,
  GAMES,
  LEAGUE,
  MAGE,
  METHODS,
  SEEDS,
  type Variant,
  VARIANTS,
} from "./plan.ts";

const LAST = 2;

/** One game's findings, as values per seed. */
class GameResults {
  constructor(readonly game: Game, private readonly findings: Findings) {}

  agent(variant: Variant, attempt = LAST): number[] {
    return this.findings(this.game, variant).map(({ evaluation }) =>
      this.#measure(evaluation, attempt)
    );
  }

  control(variant: Variant): number[] {
    return this.findings(this.game, variant).map(({ evaluation }) =>
      this.#measure(evaluation.control, LAST)
    );
  }

  exploitability(variant: Variant): Estimate {
    return estimate(
      this.findings(this.game, variant).map(({ evaluation }) => evaluation.exploitability!),
    );
  }

  seconds(variant: Variant): number {
    return mean(this.findings(this.game, variant).map(({ seconds }) => seconds));
  }

  ceiling(): number {
    return mean(
      this.findings(this.game, MAGE).map(({ evaluation }) =>
        evaluation.ceiling![this.game.measure]![LAST]
      ),
    );
  }

  lead(variant: Variant): Estimate {
    return difference(this.agent(MAGE), this.agent(variant));
  }

  /** The paper's figure for this very measure, which it has only for success. */
  paper({ id }: Variant): number | undefined {
    const { env, measure, evaluation: { opponent } } = this.game;
    return PAPER_FIGURES.find((figure) =>
      figure.env === env && figure.method === id && figure.measure === measure &&
      `${opponent}` in figure.opponents
    )?.value;
  }

  #measure(results: Results, attempt: number): number {
    return results[this.game.measure][attempt]!;
  }
}

function table(results: GameResults, variants: readonly Variant[]): string {
  const { unit } = results.game;
  const columns: [string, (variant: Variant) => string][] = [
    ["", ({ label }) => label],
    [`${unit} 1`, (variant) => show(estimate(results.agent(variant, 0)))],
    [`${unit} 3`, (variant) => show(estimate(results.agent(variant)))],
    ["Control, 3", (variant) => show(estimate(results.control(variant)))],
    ["MAGE's lead", (variant) => variant === MAGE ? "" : show(results.lead(variant))],
    ["Exploitability", (variant) => show(results.exploitability(variant))],
    ["Seconds", (variant) => results.seconds(variant).toFixed(0)],
  ];
  if (variants.some((variant) => results.paper(variant))) {
    columns.push(["Paper, second-hand", (variant) => results.paper(variant)?.toFixed(3) ?? ""]);
  }
  const rows = [
    columns.map(([heading]) => heading),
    columns.map(() => "---"),
    ...variants.map((variant) => columns.map(([, cell]) => cell(variant))),
  ];
  return rows.map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}

function labelsOf(variants: readonly Variant[]): string {
  return variants.map(({ label }) => label).join("; ") || "none";
}

function conclusions(results: GameResults): string {
  const others = VARIANTS.filter((variant) => variant !== MAGE);
  const byVerdict = Map.groupBy(others, (variant) => verdict(results.lead(variant)));
  const list = (key: ReturnType<typeof verdict>): string => labelsOf(byVerdict.get(key) ?? []);
  const ours = results.agent(MAGE);
  const bySeed = ours.map((value) => value.toFixed(3)).join(", ");
  const alwaysAhead = others.filter((variant) =>
    results.agent(variant).every((value, seed) => value > ours[seed])
  );
  const league = results.exploitability(LEAGUE), fixed = results.exploitability(MAGE);
  const relation = league.high < fixed.low
    ? "less exploitable than"
    : league.low > fixed.high
    ? "more exploitable than"
    : "not clearly more or less exploitable than";
  return [
    `- **MAGE beats:** ${list("better")}.`,
    `- **MAGE does not clearly beat:** ${list("unclear")}.`,
    `- **MAGE loses to:** ${list("worse")}.`,
    `- Ahead of MAGE on every seed: ${labelsOf(alwaysAhead)}. MAGE's own seeds gave ${bySeed}.`,
    `- The league's agent is ${relation} the fixed mix's: ${show(league)} against ${show(fixed)}.`,
  ].join("\n");
}

function plot(results: GameResults): string {
  const rowsOf = (series: string, values: (variant: Variant) => number[]): object[] =>
    VARIANTS.map((variant) => ({ series, label: variant.label, ...estimate(values(variant)) }));
  const agent = rowsOf("agent", (variant) => results.agent(variant));
  const control = rowsOf("control", (variant) => results.control(variant));
  const paper = VARIANTS.map((variant) => ({
    series: "paper",
    label: variant.label,
    mean: results.paper(variant),
  }))
    .filter(({ mean }) => mean !== undefined);
  // Student's interval of three shares can reach past 0 and 1.
  const shares = results.game.measure === "success" && { domain: [0, 1], clamp: true };
  return plotSvg({
    width: 720,
    height: 440,
    marginLeft: 160,
    x: { label: `${results.game.unit} 3 (dashed: the ceiling)`, grid: true, nice: true, ...shares },
    y: { label: null, domain: VARIANTS.map(({ label }) => label) },
    marks: [
      Plot.ruleX([results.ceiling()], { strokeDasharray: "4 3" }),
      ...[agent, control].flatMap((rows, index) => [
        Plot.ruleY(rows, {
          y: "label",
          x1: "low",
          x2: "high",
          stroke: "series",
          dy: index * 8 - 4,
        }),
        Plot.dot(rows, { y: "label", x: "mean", fill: "series", dy: index * 8 - 4 }),
      ]),
      Plot.dot(paper, { y: "label", x: "mean", stroke: "series", symbol: "diamond" }),
    ],
  }, ["agent", "control", ...paper.length > 0 ? ["paper"] : []]).source;
}

function section(results: GameResults): string {
  const { env, title, budget, evaluation, against, single } = results.game;
  return `## ${title}

Each run has ${budget.iterations} iterations of ${budget.groups} groups. It is evaluated on ${evaluation.instances} instances against ${against}. The ceiling in attempt 3 is ${
    results.ceiling().toFixed(3)
  }. The single opponent is \`${single}\`.

![${title}: each variant's result in attempt 3, with its control](plots/${env}.svg)

${conclusions(results)}

### Methods

${table(results, METHODS)}

### Ablations

${table(results, ABLATIONS)}
`;
}

function introduction(): string {
  return `# Methods and ablations

\`deno task results\` writes this page. It trains the built-in model with each variant of [the method](method.md#baselines-and-ablations), and resumes if it is stopped. These runs had one thread each on ${
    cpus()[0].model.trim()
  }, with Deno ${Deno.version.deno}.

- Each figure is a mean over seeds ${
    SEEDS.join(", ")
  }, ± its 95% interval (Student's t). A seed's runs share one warm start, so MAGE's lead in attempt 3 is taken seed by seed. MAGE beats a variant only where that interval is above 0; three seeds cannot show a small lead.
- Every variant may play the same number of attempts, and has the settings that were tuned for MAGE. The budget is smaller than the games' defaults, whose results are in [results.md](results.md).
- The control is the same agent with its memory wiped between attempts. Exploitability is that of the first attempt, in the game's reward units.
- The paper's figures are second-hand, from summaries of it, and are for a pretrained 4B model on prose. We have none for chips or for its ablations.
`;
}

export async function writePage(folder: string, findings: Findings): Promise<void> {
  const games = GAMES.map((game) => new GameResults(game, findings));
  await Deno.mkdir(join(folder, "plots"), { recursive: true });
  for (const results of games) {
    await Deno.writeTextFile(join(folder, "plots", `${results.game.env}.svg`), plot(results));
  }
  const path = join(folder, "ablations.md");
  await Deno.writeTextFile(path, [introduction(), ...games.map(section)].join("\n"));
  await new Deno.Command(Deno.execPath(), { args: ["fmt", "--quiet", path] }).output();
}
