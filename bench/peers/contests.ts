/** Each named comparison: its work, its peer and its target. */

import type { Backend } from "../../kernels/backend.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { saveAdapter } from "../../models/hf/peft.ts";
import type { PretrainedModel } from "../../trainers/run/base_model.ts";
import { mageIteration } from "./mage.ts";
import { layerProducts, MATMUL_FLOPS, ROWS } from "./matmul.ts";
import { type Setup, startPeer } from "./python.ts";
import { type Pace, race, type Recorded, type Run } from "./race.ts";
import type { Result } from "./report.ts";
import { DECODE, decode, GRPO, grpoStep } from "./sampling.ts";
import { placeSubject, type Subject } from "./subject.ts";

export const TARGETS = {
  "mage-rows": 5,
  "mage-merged": 2.5,
  "trl-grpo": 6,
  "decode": 2,
  "matmul-cpu": 0.9,
  "matmul-wgsl": 1.5,
  "attention-wgsl": 1.5,
};
export type Name = keyof typeof TARGETS;

/** The target of `mage-merged` where the peer is fastest in bf16, as on a processor with AMX. */
const MERGED_BF16_TARGET = 1.5;

/** The ratio to aim for against a peer whose fastest setting is `setting`. */
function chooseTarget(name: Name, setting: string): number {
  return name === "mage-merged" && /\bbf16\b/.test(setting) ? MERGED_BF16_TARGET : TARGETS[name];
}

export const MODEL_NAMES = ["mage-rows", "mage-merged", "trl-grpo", "decode"] as const;

export interface Arena extends Pace, Pick<Setup, "threads" | "device"> {
  backend: Backend;
  python: string;
}

/** Runs the comparisons in `names` that need a whole model. */
export async function* modelContests(
  names: readonly Name[],
  base: PretrainedModel,
  arena: Arena,
): AsyncGenerator<Result> {
  const { backend, python, threads, device } = arena, subject = await placeSubject(backend, base);
  await using cleanUp = new AsyncDisposableStack();
  const adapter = await Deno.makeTempDir({ prefix: "rematch-peers-" });
  cleanUp.defer(() => Deno.remove(adapter, { recursive: true }));
  await saveAdapter(adapter, base.architecture, subject.adapter);
  const setup = { model: base.files.folder, adapter, threads, device };
  const start = (name: Name) => startPeer(python, name.replace("-", "_"), setup);

  // The trial is always f32, so that an f32 peer is held to f32's tolerance there.
  const isBf16 = backend.variants.instructions === "avx512bf16";
  const exact = isBf16
    ? await placeSubject(cleanUp.use(await openCpu({ threads })), base)
    : subject;
  const ours =
    (work: (subject: Subject, isTrial: boolean) => Promise<Recorded>) =>
    async (isTrial: boolean): Promise<Recorded> =>
      isTrial ? await work(exact, true) : { ...await work(subject, false), isBf16 };

  const mages = names.filter((name) => name.startsWith("mage-"));
  if (mages.length > 0) {
    await using running = new AsyncDisposableStack();
    const peers = [], work = "a MAGE iteration of tic-tac-toe, one group of 8";
    for (const name of mages) peers.push(running.use(await start(name)));
    const races = await race(ours(mageIteration), peers, arena);
    yield* mages.map((name, index) => ({
      ...races[index],
      name,
      work,
      target: chooseTarget(name, races[index].setting),
    }));
  }
  if (names.includes("trl-grpo")) {
    const name = "trl-grpo", { groupSize, prompt, reply } = GRPO;
    await using peer = await start(name);
    const [result] = await race(ours(grpoStep), [peer], arena);
    const work = `one group of ${groupSize}, prompts of ${prompt}, replies of ${reply}`;
    yield { ...result, name, work, target: TARGETS[name] };
  }
  if (names.includes("decode")) {
    const name = "decode";
    await using peer = await start(name);
    for (const batch of [1, 64]) {
      const [result] = await race(ours((subject, isTrial) => decode(subject, batch, isTrial)), [
        peer,
      ], arena);
      const work = `a batch of ${batch}, ${DECODE.reply} tokens after ${DECODE.prompt}`;
      yield { ...result, name, work, target: TARGETS[name] };
    }
  }
}

export async function matmulContest(arena: Arena): Promise<Result> {
  const { backend, python, threads, device } = arena, name = "matmul-cpu";
  await using peer = await startPeer(python, "matmul", { threads, device });
  const [result] = await race(() => layerProducts(backend), [peer], arena);
  const work = `${ROWS} rows through the four f32 products of a SmolLM2-135M layer`;
  return { ...result, name, work, target: TARGETS[name], flops: MATMUL_FLOPS };
}

/** PyTorch's peak rate in operations a second, by precision. */
export async function measurePeaks(
  { python, threads, device }: Arena,
): Promise<Record<string, number>> {
  await using peer = await startPeer(python, "peak", { threads, device });
  const size = device === "cpu" ? 2048 : 8192, peaks: Record<string, number> = {};
  for (const setting of peer.settings) {
    const { seconds } = await peer.run(setting, { size, repetitions: 8 });
    peaks[setting] = 2 * size ** 3 / seconds.whole;
  }
  return peaks;
}

export async function wgslContest(
  name: "matmul-wgsl" | "attention-wgsl",
  { rounds }: Pace,
): Promise<Result> {
  // A literal specifier would make every run fetch jax-js, and a bare `deno run` add it to deno.lock.
  const { matmulAgainstJax, attentionAgainstJax }: typeof import("./jax.ts") = await import(
    import.meta.resolve("./jax.ts")
  );
  const contest = name === "matmul-wgsl" ? matmulAgainstJax : attentionAgainstJax;
  const { ours, peer, work, flops } = await contest({ rounds });
  const [own, theirs] = [ours, peer].map((samples) =>
    samples.map((whole): Run => ({ seconds: { whole }, values: {} }))
  );
  return { ours: own, peer: theirs, setting: "f32", name, work, target: TARGETS[name], flops };
}
