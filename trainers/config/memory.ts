/** Sizes a run before any weight is loaded, by playing one iteration at random. */

import { totalmem } from "node:os";
import process from "node:process";
import type { Environment } from "../../envs/environment.ts";
import type { Backend } from "../../kernels/backend.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import { type MemoryNeeds, type MemoryPlan, planMemory } from "../../models/memory_plan.ts";
import { TokenTree } from "../../models/tree.ts";
import { instanceFor } from "../algorithm/keys.ts";
import { RUN_PREFIX } from "../algorithm/population.ts";
import { minibatchesOf } from "../algorithm/update.ts";
import { toLine } from "../rollout/attempts.ts";
import { contextLimit, createTranscript, textStyle } from "../rollout/create_player.ts";
import { playAtRandom } from "../rollout/random_play.ts";
import { replay } from "../rollout/replay.ts";
import type { BaseModel } from "../run/base_model.ts";
import { type Config, hasKl } from "./schema.ts";

const GB = 1e9;
/** The share of the machine's memory that a run takes by default. */
const DEFAULT_SHARE = 0.6;
/** WebGPU does not tell a card's memory. This fits one of 24 GB, as a part stays on the host. */
const DEFAULT_ON_WEBGPU = 24 * GB;
/** The rehearsal stops after the group in which it reaches this many rollouts. */
const REHEARSED_ROLLOUTS = 128;
/** Trained play often lasts longer than random play, and the built-in model's tokens are cheap. */
const BUILT_IN_HEADROOM = 4;

export function memoryBudget({ memoryBudget }: Config, backend: Pick<Backend, "name">): number {
  if (memoryBudget !== undefined) return memoryBudget * GB;
  const machine = Math.min(totalmem(), process.constrainedMemory() || Infinity);
  return Math.min(
    DEFAULT_SHARE * machine,
    backend.name === "webgpu" ? DEFAULT_ON_WEBGPU : Infinity,
  );
}

/** In forward passes: an update's work on a token, and all work on one whose activations are kept. */
const COST = { update: 2.7, kept: 3 };

interface DryRun {
  /** The size of the largest tree that so many groups make. */
  tokensOf(groups: number): number;
  /** The longest path. */
  context: number;
}

async function dryRun(
  env: Environment,
  base: BaseModel,
  config: Config,
  heldOut: boolean,
): Promise<DryRun> {
  const { groupSize, reflection } = config, tree = new TokenTree(), random = new RandomStream(0);
  const groups = Math.min(config.groups, Math.ceil(REHEARSED_ROLLOUTS / groupSize));
  // Free text is taken to run to its limit, and to be shared with no other rollout.
  const reasoning = config.mode === "free" ? config.replyTokens : 0;
  const anyReflection = (): number[] =>
    Array.from({ length: reflection.maxTokens }, () => 100 + random.int(100));

  const ends = Array.from({ length: groups }, (): number[] => []);
  let replies = 0;
  for (let rollout = 0; rollout < groups * groupSize; rollout++) {
    const group = Math.floor(rollout / groupSize), instance = instanceFor(hash(group), heldOut);
    const transcript = createTranscript(env, { ...base, decoder: base }, tree, config);
    const attempts = await playAtRandom(
      env,
      { ...config, text: textStyle(base) },
      rollout,
      instance,
    );
    attempts.forEach((attempt, index) => {
      if (index > 0 && transcript.reflects) {
        transcript.reflectionPrompt(reflection.maxTokens);
        transcript.remember(anyReflection());
        ends[group].push(transcript.node);
      }
      for (const { node } of replay(transcript, toLine(attempt))) ends[group].push(node);
      transcript.conclude(attempt.outcome);
      replies += attempt.moves.length * reasoning;
    });
  }
  const tokensOf = (wanted: number): number => {
    const parts = ends.map((_, first) => ends.slice(first, first + wanted))
      .filter((part, first) => first === 0 || part.length === wanted);
    const perGroup = parts.map((part) => tree.preorder(part.flat()).length / part.length);
    return Math.ceil((Math.max(...perGroup) + replies / groups) * wanted);
  };
  return { tokensOf, context: tree.depths.reduce((a, b) => Math.max(a, b)) + 1 + reasoning };
}

/**
 * The parts of the first minibatch that would gain from keeping their activations. Smaller batches
 * share fewer prefixes and decode more slowly, which a GPU or free replies would feel most.
 */
function keepableParts(
  { tokensOf }: DryRun,
  config: Config,
  backend: Backend,
): MemoryNeeds["keepable"] {
  const hasModelRival = config.league.every > 0 ||
    Object.keys(config.opponents).some((name) => name.startsWith(RUN_PREFIX));
  if (backend.name !== "cpu" || config.mode !== "choose" || hasModelRival) return [];
  const [{ length: size }] = minibatchesOf(config), rest = config.groups - size;
  const gain = tokensOf(config.groups) + COST.update * tokensOf(size) - (rest && tokensOf(rest));
  const sizes = new Set(Array.from({ length: size }, (_, parts) => Math.ceil(size / (parts + 1))));
  return Array.from(sizes, (groups) => ({ groups, tokens: tokensOf(groups) }))
    .filter(({ groups, tokens }) => COST.kept * tokens * size / groups < gain);
}

/**
 * Throws an `InputError` that says what to change if the run cannot fit. An evaluation rehearses on
 * `heldOut` instances, as its data may have no others.
 */
export async function planRunMemory(
  env: Environment,
  base: BaseModel,
  config: Config,
  backend: Backend,
  { heldOut = false } = {},
): Promise<MemoryPlan> {
  const rehearsal = await dryRun(env, base, config, heldOut), { tokensOf, context } = rehearsal;
  const { architecture } = base;
  const limit = contextLimit(config.contextTokens, architecture.maxPositions);
  const headroom = base.kind === "pretrained" ? 1 : BUILT_IN_HEADROOM;
  return planMemory({
    architecture,
    format: base.kind === "pretrained" ? base.files.format : "f32",
    backend,
    lora: config.weights === "lora" ? config.lora : undefined,
    reference: hasKl(config),
    snapshots: config.league.every > 0 ? config.league.size : 0,
    contextTokens: Math.min(limit, context),
    treeTokens: headroom * tokensOf(config.groups),
    minibatchTokens: headroom * tokensOf(minibatchesOf(config)[0].length),
    keepable: base.kind === "pretrained" && !heldOut
      ? keepableParts(rehearsal, config, backend)
      : [],
    maxTokens: config.update.maxTokens,
    budget: memoryBudget(config, backend),
  });
}
