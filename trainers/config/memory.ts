/** Sizes a run before any weight is loaded, by playing one iteration at random. */

import type { Environment } from "../../envs/environment.ts";
import type { Backend } from "../../kernels/backend.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import { type MemoryPlan, planForDevice } from "../../models/memory_plan.ts";
import { TokenTree } from "../../models/tree.ts";
import { availableMemory } from "../../util/system_memory.ts";
import { instanceFor } from "../algorithm/keys.ts";
import { hasKl } from "../algorithm/learner.ts";
import { contextLimit, createTranscript, textStyle } from "../rollout/create_player.ts";
import { playAtRandom } from "../rollout/random_play.ts";
import { replayAttempt } from "../rollout/replay.ts";
import type { BaseModel } from "../run/base_model.ts";
import type { Config } from "./schema.ts";

const GB = 1e9;
/** The share of the machine's memory that a run takes by default. */
const DEFAULT_SHARE = 0.6;
/** The dry run stops after the group in which it reaches this many rollouts. */
const DRY_RUN_ROLLOUTS = 128;
/** Trained play often lasts longer than random play, and the built-in model's tokens are cheap. */
const BUILT_IN_HEADROOM = 4;

/** Returns the bytes for the host and the GPU together, as a GPU may share the host's memory. */
export function memoryBudget({ memoryBudget }: Config): number {
  return memoryBudget === undefined ? DEFAULT_SHARE * availableMemory() : memoryBudget * GB;
}

interface DryRunOptions {
  /** An evaluation plays held-out instances, as its data may have no others. */
  heldOut?: boolean;
  signal?: AbortSignal;
}

interface DryRun {
  /** The size of the largest tree that so many groups make. */
  treeSize(groups: number): number;
  /** The longest path. */
  context: number;
}

async function dryRun(
  env: Environment,
  base: BaseModel,
  config: Config,
  { heldOut = false, signal }: DryRunOptions,
): Promise<DryRun> {
  const { groupSize, reflection: { maxTokens } } = config,
    tree = new TokenTree(),
    random = new RandomStream(0);
  const groups = Math.min(config.groups, Math.ceil(DRY_RUN_ROLLOUTS / groupSize));
  // Free text is taken to run to its limit, and to be shared with no other rollout.
  const reasoning = config.mode === "free" ? config.replyTokens : 0;
  const anyReflection = (): { tokens: number[]; maxTokens: number } => ({
    tokens: Array.from({ length: maxTokens }, () => 100 + random.int(100)),
    maxTokens,
  });

  const ends = Array.from({ length: groups }, (): number[] => []);
  let replies = 0;
  for (let rollout = 0; rollout < groups * groupSize; rollout++) {
    const group = Math.floor(rollout / groupSize), instance = instanceFor(hash(group), heldOut);
    const transcript = createTranscript(env, { ...base, decoder: base }, tree, config);
    const attempts = await playAtRandom(
      env,
      { ...config, text: textStyle(base), signal },
      rollout,
      instance,
    );
    for (const attempt of attempts) {
      const written = attempt === attempts.at(-1) ? undefined : anyReflection();
      const { moves, reflection } = replayAttempt(transcript, attempt, written);
      for (const { node } of [...moves.flat(), ...reflection.slice(-1)]) ends[group].push(node);
      replies += attempt.moves.length * reasoning;
    }
  }
  const treeSize = (wanted: number): number => {
    const parts = ends.map((_, first) => ends.slice(first, first + wanted))
      .filter((part, first) => first === 0 || part.length === wanted);
    const perGroup = parts.map((part) => tree.preorder(part.flat()).length / part.length);
    return Math.ceil((Math.max(...perGroup) + replies / groups) * wanted);
  };
  return { treeSize, context: tree.depths.reduce((a, b) => Math.max(a, b)) + 1 + reasoning };
}

/** Throws an `InputError` that says what to change if the run cannot fit. */
export async function planRunMemory(
  env: Environment,
  base: BaseModel,
  config: Config,
  backend: Backend,
  options: DryRunOptions = {},
): Promise<MemoryPlan> {
  const { treeSize, context } = await dryRun(env, base, config, options);
  const { architecture } = base;
  const limit = contextLimit(config.contextTokens, architecture.maxPositions);
  const headroom = base.kind === "pretrained" ? 1 : BUILT_IN_HEADROOM;
  return await planForDevice({
    architecture,
    format: base.kind === "pretrained" ? base.files.format : "f32",
    lora: config.weights === "lora" ? config.lora : undefined,
    reference: hasKl(config),
    snapshots: config.league.every > 0 ? config.league.size : 0,
    contextTokens: Math.min(limit, context),
    treeTokens: headroom * treeSize(config.groups),
    minibatchTokens: headroom * treeSize(Math.ceil(config.groups / config.update.minibatches)),
    maxTokens: config.update.maxTokens,
    budget: memoryBudget(config),
  }, backend);
}
