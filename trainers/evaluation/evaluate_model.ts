/**
 * Evaluation on held-out instances. Success within k attempts rises with k even for an agent that
 * learns nothing, so each result comes with its control, chance and, where one can be computed, its ceiling.
 */

import { z } from "npm:zod@4.6.7";
import {
  type Ceiling,
  type Environment,
  FIRST_HELD_OUT,
  type Seat,
} from "../../envs/environment.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import type { Model } from "../../models/model.ts";
import type { Sampling } from "../../models/sampler.ts";
import { InputError } from "../../util/errors.ts";
import { validate } from "../../util/schema.ts";
import { instanceFor, keyFor } from "../algorithm/keys.ts";
import { opponentAt, type OpponentWeight, type WeightedOpponent } from "../algorithm/population.ts";
import { type Config, fields } from "../config/schema.ts";
import {
  type Gain,
  pairedGain,
  type Results,
  type Scored,
  summarize,
  summarizeByOpponent,
} from "../metrics/statistics.ts";
import type { Watchers } from "../progress.ts";
import {
  describeRollout,
  listReplies,
  type Rollout,
  type RolloutOptions,
  rolloutOptions,
  type RolloutSpec,
} from "../rollout/batch.ts";
import { textStyle } from "../rollout/create_player.ts";
import type { Fault } from "../rollout/prompts.ts";
import type { BaseModel } from "../run/base_model.ts";
import { rollOut } from "../workers/shards.ts";
import type { OnPlayed, WorkerPool } from "../workers/tasks.ts";
import { type RecordedRollout, recordRollout } from "./recorded_rollout.ts";
import { solveCeiling, solveExploitability } from "./solvers.ts";
import { withoutTraining } from "./untrained.ts";

/** As in the paper's validation. */
export const EVALUATION_SAMPLING: Sampling = { temperature: 0.7, topP: 0.8, topK: 20 };

/** Instances in one batch. A pretrained model's tokens are worth sharing more widely. */
export const BATCH = { terse: 1024, full: 4096 };
/** The size of the first batch, which shows how many actions the environment lists. */
const FIRST_BATCH = { terse: 64, full: 256 };
/** The most actions that a batch's turns may list in all, as its rollouts keep every list. */
const MAX_LISTED_ACTIONS = 2 ** 21;

/** What to evaluate on. By default: the run's own opponents, seats and number of attempts. */
export interface EvaluationSettings {
  /** One opponent, such as `mcts:1000`, `run:FOLDER` or a module; or weights by name. */
  opponent?: string | Readonly<Record<string, number>>;
  /** One seat. */
  seat?: Seat;
  /** It may be more than were trained. */
  attempts?: number;
  /** Default 1,024. */
  instances?: number;
  /** Picks the instances and the draws. Default 0. */
  seed?: number;
  /** Replaces each reflection with nothing, or with one written on another instance. Default `own`. */
  reflections?: "own" | "blank" | "swap";
  /** Default 0.7. */
  temperature?: number;
  /** Default 0.8; 1 keeps all. */
  topP?: number;
  /** Default 20; 0 keeps all. */
  topK?: number;
  /** Whether to compute the ceiling and the exploitability, which can take seconds. Default true. */
  solve?: boolean;
  /** Default `auto`. */
  backend?: "auto" | "webgpu" | "cpu";
  /** For `cpu`. Default: one per core. */
  threads?: number;
}

export const optionsSchema = z.strictObject({
  opponent: z.union([z.string(), fields.population]).optional(),
  seat: fields.seat.optional(),
  attempts: fields.attempts.optional(),
  instances: fields.instances.default(1024),
  seed: fields.seed.default(0),
  reflections: z.enum(["own", "blank", "swap"]).default("own"),
  temperature: fields.temperature.default(EVALUATION_SAMPLING.temperature),
  topP: z.number().gt(0).max(1).default(EVALUATION_SAMPLING.topP),
  topK: z.int().min(0).max(2 ** 24).default(EVALUATION_SAMPLING.topK),
  solve: z.boolean().default(true),
  backend: fields.backend.default("auto"),
  threads: fields.threads.optional(),
});

/** The agent's {@link Results}, with what they should be compared to. */
export interface Evaluation extends Results {
  /** The environment's name. */
  env: string;
  /** How many iterations the evaluated weights were trained for. Null if the run does not say. */
  iteration: number | null;
  /** What a reader must know of these results, such as that the environment has changed. */
  warnings: string[];
  /** The seats that were played. */
  seats: Seat[];
  /** The same agent on the same instances, with its memory wiped between attempts. */
  control: Results;
  /** Uniformly random legal play on the same instances. */
  chance: Results;
  /** The built-in model as its warm start and any demonstrations left it. Null for another model. */
  warmStart: Results | null;
  /** What the agent gains over each of those three. Over its control it is null if it has no memory. */
  gains: { overChance: Gain; overControl: Gain | null; overWarmStart: Gain | null };
  /** The agent's results against each opponent. */
  opponents: Record<string, Results>;
  /** The best that any agent can expect, where the environment can compute it. */
  ceiling: Ceiling | null;
  /** What a best response gains on the first-attempt policy, sampled as in this evaluation. */
  exploitability: number | null;
  /** Where the demonstrations that the agent started from came from, or null if it saw none. */
  demonstrations: string | null;
  /** How many words the built-in model had no token for, and spelled. */
  unknownWords: number;
  /** How many times a context outgrew `contextTokens` and dropped its oldest history. */
  truncations: number;
  /** How many replies the agent gave, and how many of them were invalid for each cause. */
  replies: Record<"total" | Fault, number>;
  /** One rollout as text: if there is one, the first that was won only after a failure. */
  transcript: string;
}

/** Ways to follow and stop an evaluation. */
export interface EvaluationWatchers extends Watchers {
  /** Gets each rollout of the agent and of its control, with all that the model saw and wrote. */
  onRollout?: (rollout: RecordedRollout) => unknown;
}

/** An agent, with the workers that play it and the opponents that they have loaded. */
export interface EvalTarget {
  env: Environment;
  config: Config;
  /** Absent if the model is on a server. */
  agent?: Model;
  /** The model that the agent was trained from, if it was trained. */
  base?: BaseModel;
  workers: WorkerPool;
  opponents: readonly WeightedOpponent[];
}

/** Its multiples spread evenly, so any number of instances meets the opponents in their shares. */
const GOLDEN_RATIO = (1 + Math.sqrt(5)) / 2;

export function drawRolloutSpec(
  key: number,
  index: number,
  opponents: readonly OpponentWeight[],
  seats: readonly Seat[],
  heldOut = true,
): RolloutSpec {
  const random = new RandomStream(hash(key, 0, 0)), seat = random.pick(seats);
  const opponent = opponentAt(opponents, (index + 0.5) * GOLDEN_RATIO % 1);
  return { instance: instanceFor(hash(key), heldOut), seat, opponent, key };
}

/** Plays rollouts that form no groups. */
export async function playEach(
  workers: WorkerPool,
  specs: readonly RolloutSpec[],
  options: RolloutOptions,
  onPlayed?: OnPlayed,
): Promise<Rollout[]> {
  return (await rollOut(workers, specs.map((spec) => [spec]), options, { onPlayed })).groups.flat();
}

export async function evaluateModel(
  { env, config, agent, base, workers, opponents }: EvalTarget,
  settings: EvaluationSettings,
  { onProgress, onRollout, signal }: EvaluationWatchers = {},
): Promise<Evaluation> {
  const choice = validate(optionsSchema, settings, "bad option");
  const { seat, seed, reflections, solve, attempts = config.attempts } = choice;
  const instances = Math.min(choice.instances, env.heldOutInstances ?? Infinity);
  const { memory, stopOnWin, freshInstances } = config, seats = seat ? [seat] : config.seats;
  if (seat === "second" && !env.opponents) {
    throw new InputError(`${env.name} is played alone, so it has no second seat`);
  }
  if (reflections !== "own" && (memory === "history" || memory === "none")) {
    throw new InputError(
      `there are no reflections to ${reflections}: the memory is "${memory}"`,
    );
  }
  const options = rolloutOptions({ ...config, attempts }, choice);
  const hasMemory = memory !== "none" && attempts > 1, isBuiltin = base?.kind === "builtin";
  const text = agent ? textStyle(agent) : "full", recorded = { keepsPrompts: !!onRollout };
  // Each instance is played by the agent, at random, and perhaps by the control, the warm start and
  // a donor of reflections.
  const plays = 2 + Number(hasMemory) + Number(isBuiltin) + Number(reflections === "swap");
  let played = 0, reported = -1;
  const advance = (rollouts: number): void => {
    const done = Math.min(instances, Math.round((played += rollouts) / plays));
    if (done > reported) {
      onProgress?.({ phase: "evaluate", done: reported = done, total: instances });
    }
  };
  const play = (
    specs: readonly RolloutSpec[],
    changes?: Partial<RolloutOptions>,
  ): Promise<Rollout[]> => playEach(workers, specs, { ...options, ...changes }, advance);
  const specAt = (index: number): RolloutSpec => {
    const spec = drawRolloutSpec(keyFor(seed, "evaluation", index), index, opponents, seats);
    // Playing one of a few instances twice would narrow the intervals with no new evidence.
    return env.heldOutInstances ? { ...spec, instance: FIRST_HELD_OUT + index } : spec;
  };
  const record = async (player: RecordedRollout["player"], rollouts: Rollout[]): Promise<void> => {
    if (onRollout) {
      for (const rollout of rollouts) {
        await onRollout(recordRollout(player, rollout));
      }
    }
  };

  const own: Scored[] = [], control: Scored[] = [], chance: Scored[] = [], warmStart: Scored[] = [];
  let sample: Rollout | undefined, unknownWords = 0, truncations = 0;
  const replies = { total: 0, cutOff: 0, untagged: 0, illegal: 0 };
  advance(0);
  for (let first = 0, size = FIRST_BATCH[text]; first < instances; first = own.length) {
    const specs = Array.from(
      { length: Math.min(size, instances - first) },
      (_, index) => specAt(first + index),
    );
    const rollouts = await play(
      await withReflections(specs, reflections, attempts, play),
      recorded,
    );
    const listed = rollouts.flatMap(({ attempts }) => attempts.flatMap(({ moves }) => moves))
      .reduce((sum, { turn }) => sum + turn.actions.length, 0);
    size = Math.min(BATCH[text], Math.ceil(MAX_LISTED_ACTIONS * specs.length / listed));
    own.push(...rollouts.map(scoresOnly));
    await record("agent", rollouts);
    const wiped = hasMemory ? await play(specs, { ...recorded, memory: "none" }) : rollouts;
    control.push(...wiped.map(scoresOnly));
    if (hasMemory) await record("control", wiped);
    chance.push(...(await play(specs, { isRandom: true })).map(scoresOnly));
    if (isBuiltin) {
      const before = await withoutTraining(agent!, base.tensors, () => play(specs));
      warmStart.push(...before.map(scoresOnly));
    }
    for (const rollout of rollouts) {
      unknownWords += rollout.unknownWords;
      truncations += rollout.truncations;
      for (const { fault } of listReplies(rollout)) {
        replies.total++;
        if (fault) replies[fault]++;
      }
      if (!sample || (isComeback(rollout) && !isComeback(sample))) sample = rollout;
    }
  }

  const terms = { seats, attempts, stopOnWin, freshInstances, seed, signal };
  const stoppable = agent && { ...agent, decoder: agent.decoder.withSignal(signal) };
  return {
    env: env.name,
    iteration: null,
    warnings: [],
    seats,
    ...summarize(own, attempts),
    control: summarize(control, attempts),
    chance: summarize(chance, attempts),
    warmStart: isBuiltin ? summarize(warmStart, attempts) : null,
    gains: {
      overChance: pairedGain(own, chance),
      overControl: hasMemory ? pairedGain(own, control) : null,
      overWarmStart: isBuiltin ? pairedGain(own, warmStart) : null,
    },
    opponents: summarizeByOpponent(own, attempts),
    ceiling: solve ? await solveCeiling(env, opponents, terms) : null,
    exploitability: solve && stoppable ? await solveExploitability(env, stoppable, options) : null,
    demonstrations: config.demonstrations.from,
    unknownWords,
    truncations,
    replies,
    transcript: describeRollout(sample!),
  };
}

function isComeback({ attempts }: Rollout): boolean {
  return !attempts[0].outcome.won && attempts.at(-1)!.outcome.won;
}

/** Drops a rollout's text and tokens, which a large evaluation could not hold. */
function scoresOnly({ opponent, attempts }: Rollout): Scored {
  return {
    opponent,
    attempts: attempts.map(({ reward, outcome: { won, drawn } }) => ({
      reward,
      outcome: { won, drawn },
    })),
  };
}

/** Gives each rollout the texts that replace its own reflections, if any do. */
async function withReflections(
  specs: readonly RolloutSpec[],
  whose: EvaluationSettings["reflections"],
  attempts: number,
  play: (specs: readonly RolloutSpec[], changes: Partial<RolloutOptions>) => Promise<Rollout[]>,
): Promise<readonly RolloutSpec[]> {
  if (whose === "own") return specs;
  if (whose === "blank") {
    return specs.map((spec) => ({ ...spec, reflections: new Array(attempts).fill("") }));
  }
  // The donors play other instances, and every attempt, so that each has all its reflections.
  const others = specs.map(({ instance }, index) => (
    { ...specs[(index + 1) % specs.length], instance: instanceFor(hash(instance), true) }
  ));
  return (await play(others, { stopOnWin: false })).map(({ attempts }, index) => (
    { ...specs[index], reflections: attempts.slice(1).map(({ reflection }) => reflection!.text) }
  ));
}
