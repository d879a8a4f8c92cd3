import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import * as fc from "npm:fast-check@5.0.1";
import { kuhn } from "../../envs/kuhn/mod.ts";
import { evaluate, type Progress, train, type TrainResult } from "../../mod.ts";
import { imitate } from "../../models/loss.ts";
import { TokenTree } from "../../models/tree.ts";
import { Checkpoints } from "../../trainers/checkpoints.ts";
import { graftDraft, postDraft, sideOf } from "../../trainers/halves/drafts.ts";
import { Pair } from "../../trainers/halves/pair.ts";
import { placeLearner } from "../../trainers/learner.ts";
import { assertWithin } from "../support/close.ts";
import { readJsonFile } from "../support/folders.ts";
import { countingThreads } from "../support/halves.ts";
import { base, tokensTo } from "../support/models.ts";
import { REPOSITORY, runDeno } from "../support/scripts.ts";
import { configFor, testOnCpu, workspace } from "../support/training.ts";

/** Enough rollouts to be halved, in minibatches of unequal size, with KL terms of both kinds. */
const HALVED = {
  env: "kuhn",
  groups: 17,
  iterations: 4,
  reflection: { kl: 0.2 },
  update: { minibatches: 3, kl: 0.05, entropy: 0.1 },
};

Deno.test("a halved run, warm start and all, is the same on any number of threads", async () => {
  using space = await workspace();
  const settings = { ...HALVED, model: undefined, builtin: { tokens: 50_000 } };
  for (const threads of [1, 2, 5]) {
    const started = await countingThreads(() =>
      space.train(`${threads}`, { ...settings, threads })
    );
    assert.equal(started, Number(threads > 1));
    assert.equal(space.adapterOf(`${threads}`), space.adapterOf("1"));
    assert.deepEqual(space.metricsOf(`${threads}`), space.metricsOf("1"));
  }
});

Deno.test("halves play and learn what one batch does", async () => {
  using space = await workspace();
  const settings = { ...HALVED, iterations: 2, threads: 2 };
  assert.equal(await countingThreads(() => space.train("halves", settings)), 1);
  assert.equal(await countingThreads(() => space.train("whole", { ...settings, env: kuhn })), 0);
  const whole = space.metricsOf("whole");
  space.metricsOf("halves").forEach((halves, index) => {
    for (const key of ["success", "reward", "opponents", "decisions", "tokens", "signal"]) {
      assert.deepEqual(halves[key], whole[index][key], key);
    }
    for (const key of ["loss", "gradNorm", "entropy", "moveEntropy", "kl", "approxKl"]) {
      assertWithin([halves[key]], [whole[index][key]], 1e-5, key);
    }
  });
  assert.ok(whole[1].kl > 1e-3);
});

Deno.test("halves validate and evaluate as one thread does, against any opponent", async () => {
  using space = await workspace();
  const script = space.file("first.ts");
  Deno.writeTextFileSync(script, "export default (turn) => turn.actions[0];");
  for (const [index, opponent] of [null, "aggressive", script].entries()) {
    const evaluation = { instances: 300, checkpointInstances: 51, opponent };
    const settings = { ...HALVED, iterations: 2, threads: 2, evaluation };
    const halves = await space.train(`halves${index}`, settings);
    const terms = { instances: 300, opponent: halves.config.evaluation.opponent ?? undefined };
    assert.deepEqual(halves.evaluation, await evaluate(halves.run, terms));

    const whole = await space.train(`whole${index}`, { ...settings, env: kuhn });
    const scoreOf = async ({ run, config }: TrainResult) =>
      (await new Checkpoints(run, base.architecture, config).read("best"))!.score!;
    assertWithin([await scoreOf(halves)], [await scoreOf(whole)], 1e-9, "the validation's score");
  }
});

Deno.test("a halved run stopped on two threads resumes exactly on one", async () => {
  using space = await workspace();
  await space.train("whole", HALVED);
  const stop = new AbortController();
  const onProgress = (progress: Progress) =>
    progress.phase === "train" && progress.done === 2 && stop.abort();
  await assert.rejects(
    space.train("parts", { ...HALVED, threads: 2, onProgress, signal: stop.signal }),
  );
  await train({ out: space.file("parts"), resume: true, threads: 1 });
  assert.equal(space.adapterOf("parts"), space.adapterOf("whole"));
});

testOnCpu(
  "a failure in either half is thrown with its cause, and nothing hangs",
  async (backend) => {
    for (const threads of [1, 2]) {
      const config = configFor(kuhn, { ...HALVED, env: { name: "kuhn" }, threads });
      const { weights } = await placeLearner(backend, base, config);
      const limits = { cacheSlots: 999, prefillRows: 99, maxTokens: 999, recompute: false };
      const playing = async (sides: number[][]) => {
        await using pair = new Pair(kuhn, config, assert.fail);
        await pair.beginTraining(base, limits);
        await pair.play(0, sides, weights);
      };
      await assert.rejects(playing([[0], [config.groups]]), TypeError);
      backend.write(weights.flat, new Float32Array(weights.flat.length).fill(NaN));
      await assert.rejects(playing([[0], [1]]), /weights have diverged/);
    }
  },
);

Deno.test("without the permission to start a thread, a halved run gives the same adapter", async () => {
  using space = await workspace();
  await space.train("usual", HALVED);
  const { formatVersion: _, envInCode: __, ...config } = readJsonFile(
    space.file("usual", "config.json"),
  );
  const options = JSON.stringify({ ...config, threads: 2, out: space.file("barred") });
  const script = space.file("main.ts"),
    halves = fileURLToPath(new URL("trainers/halves", REPOSITORY));
  Deno.writeTextFileSync(
    script,
    `import { train } from "${REPOSITORY}mod.ts";
    globalThis.Worker = class extends Worker {
      constructor(...args) {
        super(...args);
        this.addEventListener("error", () => console.log("refused"));
      }
    };
    await train(${options});`,
  );
  assert.equal(await runDeno(["run", "-A", `--deny-read=${halves}`, script]), "refused\n");
  assert.equal(space.adapterOf("barred"), space.adapterOf("usual"));
});

Deno.test("both halves find the same even cut, whichever paths each played", () => {
  const paths = fc.array(fc.array(fc.nat(3), { minLength: 1, maxLength: 8 }), { maxLength: 30 });
  const property = fc.property(fc.tuple(paths, paths), (played) => {
    const halves = played.map((own, side) => {
      const tree = new TokenTree();
      const targets = own.map((path, index) => ({
        ...imitate({
          node: tree.extend(0, path),
          allowed: index % 2 ? path : undefined,
          token: 2 * index + side,
          logProb: -index,
        }),
        isMove: index % 3 === 0,
      }));
      return { tree, targets, posted: structuredClone(postDraft(tree, [targets])) };
    });
    const described = (tree: TokenTree, targets: ReturnType<typeof sideOf>) =>
      targets.map((target) => ({
        ...target,
        referenceLogProb: 0,
        node: tokensTo(tree, target.node),
      }));
    const cuts = halves.map(({ tree, targets }, side) => {
      const own = sideOf(tree, [...targets, ...graftDraft(tree, halves[1 - side].posted)[0]], side);
      return {
        work: tree.preorder(own.map(({ node }) => node)).length,
        targets: described(tree, own),
      };
    });
    const byToken = (a: { token: number }, b: { token: number }) => a.token - b.token;
    assert.deepEqual(
      cuts.flatMap(({ targets }) => targets).sort(byToken),
      halves.flatMap(({ tree, targets }) => described(tree, targets)).sort(byToken),
    );
    // They differ by no more than the path that both need, and the targets' own work.
    assert.ok(Math.abs(cuts[0].work - cuts[1].work) <= 2 * 8 + 0.2 * played.flat().length);
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});
