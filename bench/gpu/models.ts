/** The sections of `bench:gpu` that run a whole model. */

import { cpus } from "node:os";
import { openBackend } from "../../kernels/open.ts";
import { saveAdapter } from "../../models/hf/peft.ts";
import { describeModel } from "../../models/memory_plan.ts";
import { Sampler } from "../../models/sampler.ts";
import { ROOT } from "../../models/tree.ts";
import { mageIteration } from "../peers/mage.ts";
import { startPeer } from "../peers/python.ts";
import { median, race, type Recorded, secondsOf } from "../peers/race.ts";
import { describe } from "../peers/report.ts";
import {
  openModel,
  placeSubject,
  randomPrompts,
  stopwatch,
  type Subject,
} from "../peers/subject.ts";
import { placeRandomSubject, writeRandomModel } from "./random_subject.ts";
import type { NamedModel, Sizes } from "./sizes.ts";
import { figure } from "./timing.ts";

/** The ratio to each peer that Rematch aims for on a GPU. */
const TARGETS = { "mage-rows": 3, "mage-merged": 1 };
/** Work that has taken this many seconds is not timed again. */
const PATIENCE_SECONDS = 15;
/** The memory that the work needs beside the weights, as a share of them. */
const WORKING_SHARE = 0.25;

const FIND_DEVICE = `
import peft, torch, transformers
print(torch.accelerator.current_accelerator(True) or "cpu", torch.__version__,
      transformers.__version__, peft.__version__)`;

/** Returns the seconds of a decoding step, after a shared prompt that is already in the cache. */
async function timeDecoding(subject: Subject, batch: number, sizes: Sizes): Promise<number> {
  const { prompt, reply } = sizes.decoding;
  using sampler = new Sampler(subject.model.decoder, { temperature: 1, topK: 0, topP: 1 });
  const node = sampler.tree.extend(ROOT, randomPrompts(subject, 1, prompt)[0]);
  const sample = (round: number, maxTokens: number): Promise<unknown> =>
    sampler.sample(
      Array.from({ length: batch }, (_, row) => (
        { node, key: round * batch + row, counter: 0, maxTokens }
      )),
    );
  await sample(0, 3);
  const elapsed = stopwatch();
  await sample(1, reply);
  // The first token comes from the prompt's cached state.
  return elapsed() / (reply - 1);
}

function iterate(subject: Subject, sizes: Sizes, isTrial: boolean): Promise<Recorded> {
  return mageIteration(subject, isTrial, isTrial ? undefined : sizes.iteration);
}

/** Times decoding and a whole iteration. */
export async function* timeModel(
  { name, architecture }: NamedModel,
  sizes: Sizes,
  folder: string,
): AsyncGenerator<string> {
  using backend = await openBackend({ backend: "webgpu" });
  const { bytes } = describeModel(architecture, "bf16"), needed = (1 + WORKING_SHARE) * bytes;
  const free = await backend.deviceMemory!.probe(needed);
  if (free < needed) {
    yield `skipped: ${name} needs ${figure(needed / 1e9)} GB, and ${
      figure(free / 1e9)
    } GB are free`;
    return;
  }
  yield `${name}, with ${figure(bytes / 1e9)} GB of random bf16 weights and a LoRA adapter`;
  const subject = await placeRandomSubject(backend, architecture, folder);
  for (const batch of sizes.decoding.batches) {
    const seconds = await timeDecoding(subject, batch, sizes);
    yield `decoding a batch of ${batch}: ${figure(batch / seconds)} tokens/s, ` +
      `${figure(1000 * seconds)} ms a step, ${figure(bytes / seconds / 1e9)} GB/s of weights`;
  }

  await iterate(subject, sizes, true);
  const runs: Recorded[] = [], elapsed = stopwatch();
  while (runs.length < sizes.rounds && elapsed() < PATIENCE_SECONDS) {
    runs.push(await iterate(subject, sizes, false));
  }
  const [whole, update] = ["whole", "update"].map((part) => figure(median(secondsOf(runs, part))));
  yield `an iteration of tic-tac-toe: ${whole} s, with an update of ${runs[0].tokens} tokens in ` +
    `${update} s (the median of ${runs.length})`;
  yield `peak memory: ${figure(backend.usage.peakBytes / 1e9)} GB`;
}

/** Asks a Python for PyTorch's device and its packages' versions. Nothing is installed. */
async function askPython(python: string): Promise<string[]> {
  try {
    const { stdout } = await new Deno.Command(python, { args: ["-c", FIND_DEVICE] }).output();
    return new TextDecoder().decode(stdout).match(/\S+/g) ?? [];
  } catch (error) {
    if (error instanceof Deno.errors.NotFound) return [];
    throw error;
  }
}

/** Races an iteration against both PyTorch trainers. A rehearsal lets them run on the processor. */
export async function* racePyTorch(
  sizes: Sizes,
  folder: string,
  isRehearsal: boolean,
): AsyncGenerator<string> {
  const python = Deno.env.get("REMATCH_PYTHON") ||
    (Deno.build.os === "windows" ? "python" : "python3");
  const [device, torch, transformers, peft] = await askPython(python);
  if (!device) {
    yield "skipped: set REMATCH_PYTHON to a Python that has torch, transformers and peft";
    return;
  }
  yield `PyTorch ${torch} on ${device}, transformers ${transformers}, PEFT ${peft}`;
  if (device === "cpu" && !isRehearsal) {
    yield "skipped: this PyTorch sees no GPU";
    return;
  }

  const { name: modelName, architecture } = sizes.small;
  await writeRandomModel(folder, architecture);
  using backend = await openBackend({ backend: "webgpu" });
  const subject = await placeSubject(backend, await openModel(folder));
  const adapter = await Deno.makeTempDir({ dir: folder });
  await saveAdapter(adapter, architecture, subject.adapter);
  const setup = { model: folder, adapter, threads: cpus().length, device };
  const pace = { rounds: sizes.rounds, patience: PATIENCE_SECONDS };
  const work = `a MAGE iteration of tic-tac-toe at the shapes of ${modelName}`;
  // The peers take turns, so that only one holds the card's memory.
  for (const [name, target] of Object.entries(TARGETS)) {
    await using peer = await startPeer(python, name.replace("-", "_"), setup);
    const [result] = await race((isTrial) => iterate(subject, sizes, isTrial), [peer], pace);
    yield describe({ ...result, name, work, target });
  }
}
