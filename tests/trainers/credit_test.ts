import assert from "node:assert/strict";
import type { Backend } from "../../kernels/backend.ts";
import { findAdapter, openBackend } from "../../kernels/open.ts";
import {
  differentialReturns,
  finalReturns,
  listRows,
  METHODS,
  normalize,
  plainReturns,
  type Row,
} from "../../trainers/algorithm/credit.ts";
import type { Config, MethodName, Settings } from "../../trainers/config/schema.ts";
import type { Attempt } from "../../trainers/rollout/attempts.ts";
import type { Rollout } from "../../trainers/rollout/batch.ts";
import { testOnBackends } from "../support/backends.ts";
import { assertClose, assertWithin, largest } from "../support/close.ts";
import { readJsonFile } from "../support/folders.ts";
import { testWithData } from "../support/oracle.ts";
import { bandit } from "../support/toys.ts";
import { configFor, testOnCpu } from "../support/training.ts";

interface Step {
  anchor: string;
  reward?: number;
  valid?: boolean;
  tokens?: number;
}

interface Sketch {
  reflection?: Step | null;
  steps: Step[];
}

function attemptOf({ reflection, steps }: Sketch): Attempt {
  const replyOf = ({ valid = true, tokens = 0 }: Step) => ({
    text: "",
    decisions: [],
    valid,
    freeTokens: tokens,
  });
  const turn = { observation: "", actions: [""] };
  const moves = steps.map((step) => ({
    ...replyOf(step),
    turn,
    anchor: step.anchor,
    reward: step.reward ?? 0,
  }));
  const reward = moves.reduce((sum, { reward }) => sum + reward, 0);
  const outcome = { observation: "", reward, won: reward > 0 };
  return { reflection: reflection ? replyOf(reflection) : undefined, moves, outcome, reward };
}

/** A rollout in which each attempt is its moves' rewards by anchor, with reflections between. */
function rollout(...attempts: Record<string, number>[]) {
  return attempts.map((moves, index) =>
    attemptOf({
      reflection: index > 0 ? { anchor: "" } : null,
      steps: Object.entries(moves).map(([anchor, reward]) => ({ anchor, reward })),
    })
  );
}

const RETURNS = { mage: differentialReturns, lamer: plainReturns, final: finalReturns };

function returnsOf(attempts: Attempt[], opponent: string, config: Config) {
  return listRows({ attempts, opponent }, RETURNS[config.method as keyof typeof RETURNS], config);
}

function rowsOf(attempts: Attempt[], settings: Settings = {}, opponent = "") {
  return returnsOf(attempts, opponent, configFor(bandit, settings));
}

type CreditedRow = Awaited<ReturnType<typeof normalizeRows>>[number];

async function normalizeRows(backend: Backend, groups: Row[][], { credit }: Config) {
  const terms = await normalize(backend, groups, credit);
  return groups.flat().map((row, index) => ({ ...row, ...terms[index] }));
}

/** What a method's entry in the table gives one group. */
async function credit(backend: Backend, rollouts: Attempt[][], settings: Settings = {}) {
  const config = configFor(bandit, settings),
    group = rollouts.map((attempts) => ({ attempts } as Rollout));
  const advantages = await METHODS[config.method as MethodName].credit([group], config, backend);
  return (advantages as number[][][][]).flat(3).map((advantage) => ({ advantage }));
}

const column = <Key extends string>(rows: Record<Key, number>[], key: Key) =>
  rows.map((row) => row[key]);

const LOSS_DRAW_WIN = rollout({ A: 0, B: -10 }, { A: 0, C: 0 }, { A: 0, C: 10 });

testOnBackends("a loss, a draw and a win are credited as worked out by hand", async (backend) => {
  const group = [LOSS_DRAW_WIN, rollout({ A: 0, C: 0, D: 10 })];
  const rows = await normalizeRows(
    backend,
    [group.flatMap((attempts) => rowsOf(attempts))],
    configFor(bandit),
  );
  assert.deepEqual(column(await credit(backend, group), "advantage"), column(rows, "advantage"));
  assert.deepEqual(column(rows, "episodeScore"), [-10, -10, 0, 10, 10, 0, 10, 10, 10, 10, 10]);
  const returns = [-0.99845, -1.051, 14.915, 14.915, 15.7, 9.5, 9.5, 10, 9.025, 9.5, 10];
  assertWithin(column(rows, "stepReturn"), returns, 1e-12);
  const [{ episodeAdvantage, stepAdvantage, advantage }] = rows;
  assertWithin([episodeAdvantage, stepAdvantage, advantage], [-14.5455, -9.1088, -23.6543], 1e-4);
});

Deno.test("MAGE moves dense rewards to an attempt's end, and LaMer leaves them in place", () => {
  const dense = rollout({ A: 1, B: 2 }, { A: 4, B: 4 });
  const credit = { stepGamma: 0.5, attemptGamma: 0.25, rewardScale: 2 };
  const [mage, lamer] = (["mage", "lamer"] as const).map((method) =>
    rowsOf(dense, { method, credit })
  );
  assert.deepEqual(column(mage, "episodeScore"), [6, 6, 0, 10, 10]);
  assert.deepEqual(column(mage, "stepReturn"), [3.625, 7.25, 5, 5, 10]);
  assert.deepEqual(column(lamer, "episodeScore"), [6, 6, 0, 16, 16]);
  assert.deepEqual(column(lamer, "stepReturn"), [5.5, 7, 12, 12, 8]);
});

Deno.test("a penalty lowers the score and the return of its own row alone", () => {
  const settings = {
    reflection: { maxTokens: 8 },
    credit: { invalidPenalty: 0.5, lengthPenalty: 2 },
  };
  const reflecting = (reflection: Step) =>
    rowsOf(
      [...rollout({ A: 1 }), attemptOf({ reflection, steps: [{ anchor: "A", reward: 3 }] })],
      settings,
    );
  const clean = reflecting({ anchor: "", tokens: 4 });
  for (const [tokens, valid, penalty] of [[1, true, 0], [6, true, 1], [8, false, 2.5]] as const) {
    const rows = reflecting({ anchor: "", tokens, valid });
    for (const key of ["episodeScore", "stepReturn"] as const) {
      assert.deepEqual(rows.map((row, i) => clean[i][key] - row[key]), [0, penalty, 0]);
    }
  }
});

Deno.test("the final-attempt objective gives every row the last attempt's reward", () => {
  const rows = rowsOf(rollout({ A: 0, B: 5 }, { A: 1, B: 2 }), { method: "final" });
  assert.deepEqual(column(rows, "episodeScore"), [3, 3, 3, 3, 3]);
  assert.deepEqual(column(rows, "stepReturn"), [3, 3, 3, 3, 3]);
});

testOnBackends(
  "GiGPO adds a step term to the centred score, and GRPO only standardizes",
  async (backend) => {
    const group = [rollout({ A: 1, B: 2 }), rollout({ A: -1, C: 0 })];
    const gigpo = await credit(backend, group, { method: "gigpo", credit: { stepGamma: 0.5 } });
    assert.deepEqual(column(gigpo, "advantage"), [2 + 1.5, 2, -2 - 1.5, -2]);
    const grpo = await credit(backend, group, { method: "grpo" });
    assertClose(
      column(grpo, "advantage"),
      [2, 2, -2, -2].map((score) => score / Math.sqrt(16 / 3)),
    );
  },
);

testOnBackends(
  "a mixed group is centred per opponent only if the key holds the opponent",
  async (backend) => {
    const results = [["weak", 10], ["strong", -2], ["weak", 8], ["strong", -4]] as const;
    const rows = results.flatMap(([opponent, A]) => rowsOf(rollout({ A }), {}, opponent));
    const advantages = async (byOpponent: boolean) => {
      const group = await normalizeRows(
        backend,
        [rows],
        configFor(bandit, { credit: { byOpponent } }),
      );
      return column(group, "advantage");
    };
    assert.deepEqual(await advantages(true), [2, 2, -2, -2]);
    assert.deepEqual(await advantages(false), [14, -10, 10, -14]);
  },
);

testOnBackends(
  "equal rewards give no advantage, and standardizing stays bounded",
  async (backend) => {
    const advantages = async (rewards: number[]) =>
      column(
        await credit(backend, rewards.map((A) => rollout({ A })), { method: "grpo" }),
        "advantage",
      );
    const seven = new Array(7).fill(0.35);
    assert.equal(largest(await advantages([...seven, 0.35])), 0);
    for (const odd of [0.35 + 1e-7, 0.36, 1e6]) {
      assert.ok(largest(await advantages([...seven, odd])) <= 7 / Math.sqrt(8) + 1e-6);
    }
    assertClose(await advantages([0.35]), [0.35]);
  },
);

interface WorkedCase {
  name: string;
  config:
    & Record<
      "stepGamma" | "trajGamma" | "stepWeight" | "invalidCoef" | "lengthCoef" | "maxTokens",
      number
    >
    & { mode: string };
  groups: { rollouts: { attempts: Sketch[] }[] }[];
  expected: Record<string, (CreditedRow & { total: number })[]>;
}

/** The authors' code keeps penalties out of the step return. */
const unpenalised = (row: Row) => ({ ...row, stepReturn: row.stepReturn + row.penalty });

const VARIANTS = [
  { variant: "magePenalisedStepReturn", method: "mage", adjust: (row: Row) => row },
  { variant: "mage", method: "mage", adjust: unpenalised },
  { variant: "lamer", method: "lamer", adjust: unpenalised },
] as const;

async function checkWorkedCase(backend: Backend, worked: WorkedCase, tolerance: number) {
  const { stepGamma, trajGamma, stepWeight, mode, invalidCoef, lengthCoef, maxTokens } =
    worked.config;
  const credit = {
    stepGamma,
    attemptGamma: trajGamma,
    stepWeight,
    standardize: mode === "mean_std_norm",
    invalidPenalty: invalidCoef,
    lengthPenalty: lengthCoef,
  };
  for (const { variant, method, adjust } of VARIANTS) {
    const config = configFor(bandit, {
      method,
      credit,
      replyTokens: maxTokens,
      reflection: { maxTokens },
    });
    const groups = worked.groups.map(({ rollouts }) =>
      rollouts.flatMap(({ attempts }) => returnsOf(attempts.map(attemptOf), "", config)).map(adjust)
    );
    const rows = await normalizeRows(backend, groups, config);
    const expected = worked.expected[variant].map((row) => ({ ...row, advantage: row.total }));
    const check = (
      key: Exclude<keyof CreditedRow, "opponent" | "anchor">,
      margin: number,
    ) =>
      assertWithin(
        column(rows, key),
        column(expected, key),
        margin,
        `${worked.name} ${variant} ${key}`,
      );
    for (const key of ["penalty", "episodeScore", "stepReturn"] as const) check(key, tolerance);
    const scale = largest(column(expected, "advantage"));
    for (const key of ["episodeAdvantage", "stepAdvantage", "advantage"] as const) {
      check(key, tolerance * scale);
    }
  }
}

const hasAdapter = Boolean(await findAdapter());
for (const name of hasAdapter ? ["cpu", "webgpu"] as const : ["cpu"] as const) {
  testWithData(
    `the worked cases are reproduced [${name}]`,
    "advantage_cases.json",
    async (path) => {
      using backend = await openBackend({ backend: name });
      const { tolerance, cases } = readJsonFile(path);
      assert.ok(cases.length > 0);
      for (const worked of cases) await checkWorkedCase(backend, worked, tolerance);
    },
  );
}

testOnCpu(
  "by default, neither the scale nor the offset of rewards moves an advantage",
  async (backend) => {
    const advantages = async (scale: number, offset: number, method: MethodName) => {
      const [lost, won] = [offset, scale + offset];
      const group = [
        rollout({ A: 0, B: lost }, { A: 0, C: lost }, { A: 0, B: won }),
        rollout({ A: 0, C: lost }, { A: 0, B: won }),
        rollout({ A: won }),
      ];
      const settings = { method, credit: { rewardScale: "auto" } } as const;
      return column(await credit(backend, group, settings), "advantage");
    };
    for (const method of ["mage", "lamer", "final"] as const) {
      const plain = await advantages(1, 0, method);
      assert.ok(largest(plain) > 0.1);
      for (const [scale, offset] of [[100, 0], [0.01, 0], [1, -1], [3, 1000]]) {
        assertWithin(await advantages(scale, offset, method), plain, 1e-5);
      }
    }
  },
);
