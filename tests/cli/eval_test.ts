import assert from "node:assert/strict";
import { evaluate } from "../../mod.ts";
import { paperFiguresFor } from "../../report/paper.ts";
import { attemptsTable } from "../../report/results.ts";
import { refuses, row, start, succeeds, TINY, workspace } from "./support.ts";

const rival = `${"a_long_name_".repeat(8)}rival.ts`;

Deno.test("eval", async (t) => {
  using here = await workspace({ [rival]: `export default () => "pass";` });
  const options = { cwd: here.cwd };
  await succeeds(["train", ...TINY, "--env=kuhn", "--iterations=1", "--out=run"], options);
  const evalRun = async (flags: string) =>
    (await succeeds(`eval run --backend cpu --threads 1 ${flags}`.split(" "), options)).stdout;

  await t.step("--json prints what the library returns for the same options", async () => {
    const printed = await evalRun(
      "--json --opponent cfr --seat second --attempts 5 --instances 20 --seed 7 " +
        "--reflections blank --temperature 2 --top-p 0.99 --top-k 0 --no-solve",
    );
    const expected = await evaluate(here.path("run"), {
      ...{ opponent: "cfr", seat: "second", attempts: 5, instances: 20, seed: 7, backend: "cpu" },
      ...{ reflections: "blank", temperature: 2, topP: 0.99, topK: 0, solve: false, threads: 1 },
    });
    assert.deepEqual(JSON.parse(printed), expected);
    assert.equal(expected.ceiling, null);
  });

  await t.step("the tables hold the ceilings, the opponents and the paper's figure", async () => {
    const text = await evalRun("--seat first --instances 40");
    const { opponents, exploitability, losses } = await evaluate(here.path("run"), {
      seat: "first",
      instances: 40,
      backend: "cpu",
    });
    const cells = row(text, "3")!;
    assert.deepEqual([cells[5], cells[10]], ["0.617", "0.450"]);
    assert.match(
      text,
      /^paper: success 0\.656 by attempt 3\. Figures from the paper are second-hand/m,
    );
    assert.equal(row(text.split("Draws and losses")[1], "2")![3], losses[1]!.toFixed(3));
    const { instances, success } = opponents.aggressive;
    assert.deepEqual(row(text, "aggressive")!.slice(1, 3), [`${instances}`, success[0].toFixed(3)]);
    assert.equal(row(text, "ceiling of the reward with no memory")![1], "0.083");
    assert.equal(row(text, "exploitability of the first attempt")![1], exploitability!.toFixed(3));
  });

  await t.step("ten attempts against a long name fit 100 columns", async () => {
    const text = await evalRun(`--attempts 10 --instances 4 --opponent ${rival} --no-solve`);
    assert.ok(row(text, "10"));
    assert.match(text, /^….*rival\.ts +4 /m);
    assert.deepEqual(text.split("\n").filter((line) => line.length > 100), []);
  });

  const evaluation = here.json("run/evaluation.json"), config = here.json("run/config.json");

  await t.step("an estimated ceiling is marked", () => {
    const ceiling = { success: [0.6, 0.8, 0.9], estimated: true };
    const { columns } = attemptsTable({ ...evaluation, ceiling }, config);
    const marked = columns.find(({ heading }) => heading === "ceiling")!;
    assert.deepEqual(marked.cells, ["~0.600", "~0.800", "~0.900"]);
  });

  await t.step("the paper's figure needs its very seat, mix, method and attempts", () => {
    const values = (change: object, settings = {}) =>
      paperFiguresFor({ ...evaluation, seats: ["first"], ...change }, { ...config, ...settings })
        .map(({ value }) => value);
    const mcts = { env: "tictactoe", opponents: { mcts: evaluation } };
    assert.deepEqual(values({}), [0.656]);
    assert.deepEqual(values(mcts), [0.672]);
    assert.deepEqual(values(mcts, { method: "lamer" }), [0.602]);
    assert.deepEqual(values({ seats: ["first", "second"] }), []);
    assert.deepEqual(values({ success: [0, 0] }), []);
    assert.deepEqual(values({}, { opponents: { ...config.opponents, aggressive: 1 } }), []);
    assert.deepEqual(values({}, { freshInstances: true }), []);
  });

  await t.step("an interrupt stops it, with no result", async () => {
    const child = start(["eval", "run", "--backend=cpu", "--instances=1000000"], options);
    let stderr = "";
    for await (const text of child.stderr.pipeThrough(new TextDecoderStream())) {
      if (!stderr.includes("evaluat") && (stderr + text).includes("evaluat")) child.kill("SIGINT");
      stderr += text;
    }
    assert.equal(await new Response(child.stdout).text(), "");
    const { code, signal } = await child.status;
    assert.deepEqual({ code, signal }, { code: 130, signal: null });
  });

  await t.step("bad input is refused", async () => {
    await Promise.all([
      refuses(["eval", "nowhere"], /nowhere is not a run folder/, options),
      refuses(["eval", "run", "--instances", "0"], /--instances.*>=1/, options),
      refuses(["eval", "run", "--backend=cpu", "--opponent=bob"], /no opponent "bob"/, options),
    ]);
  });
});
