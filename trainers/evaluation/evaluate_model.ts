/**
 * Evaluation on held-out instances. Success within k attempts rises with k even for an agent that
 * learns nothing, so each result comes with its control and, where one can be computed, its ceiling.
 */

import { z } from "npm:zod@4.6.7";
import type { Ceiling, Environment, Seat } from "../../envs/environment.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import type { Model } from "../../models/model.ts";
import type { Sampling } from "../../models/sampler.ts";
import { InputError } from "../../util/errors.ts";
import { pauseForEvents } from "../../util/pause.ts";
import { validate } from "../../util/schema.ts";
import { instanceFor, keyFor } from "../algorithm/keys.ts";
import { loadPopulation, opponentAt, type WeightedOpponent } from "../algorithm/population.ts";
import { type Config, fields } from "../config/schema.ts";
import {
  type Results,
  type Scored,
  summarize,
  summarizeByOpponent,
} from "../metrics/statistics.ts";
import type { Watchers } from "../progress.ts";
import {
  describeRollout,
  playBatch,
  type RolloutOptions,
  type RolloutSpec,
} from "../rollout/batch.ts";
import { textStyle } from "../rollout/create_player.ts";
import { type Candidate, deputyHere, scoresOnly } from "./deputy.ts";
import { evalSpec, solveExploitability } from "./solvers.ts";

/** As in the paper's validation. */
export const EVALUATION_SAMPLING: Sampling = { temperature: 0.7, topP: 0.8, topK: 20 };

/** Rollouts in one token tree. A pretrained model's tokens are worth sharing more widely. */
export const BATCH = { terse: 256, full: 4096 };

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
  /** The agent's results against each opponent. */
  opponents: Record<string, Results>;
  /** The best that any agent can expect, where the environment can compute it. */
  ceiling: Ceiling | null;
  /** What a best response gains on the first-attempt policy, sampled as in this evaluation. */
  exploitability: number | null;
  /** Where the demonstrations that the agent started from came from, or null if it saw none. */
  demonstrations: string | null;
  /** How many words the built-in model read as `<unk>`. */
  unknownWords: number;
  /** How many times a context outgrew `contextTokens` and dropped its oldest history. */
  truncations: number;
  /** One rollout as text: if there is one, the first that was won only after a failure. */
  transcript: string;
}

export function drawRolloutSpec(
  key: number,
  rivals: readonly WeightedOpponent[],
  seats: readonly Seat[],
  heldOut = true,
): RolloutSpec {
  const random = new RandomStream(hash(key, 0, 0));
  return {
    instance: instanceFor(hash(key), heldOut),
    seat: random.pick(seats),
    opponent: opponentAt(rivals, random.float()),
    key,
  };
}

export async function evaluateModel(
  env: Environment,
  { agent, deputy = deputyHere(env, agent) }: Candidate,
  config: Config,
  options: EvaluationSettings,
  { signal }: Watchers = {},
): Promise<Evaluation> {
  const { opponent, seat, instances, seed, reflections, solve, ...rest } = validate(
    optionsSchema,
    options,
    "bad option",
  );
  const { temperature, topP, topK } = rest;
  if (seat === "second" && !env.opponents) {
    throw new InputError(`${env.name} is played alone, so it has no second seat`);
  }
  if (reflections !== "own" && (config.memory === "history" || config.memory === "none")) {
    throw new InputError(
      `there are no reflections to ${reflections}: the run's memory is "${config.memory}"`,
    );
  }
  const rivals = await loadPopulation(
    env,
    typeof opponent === "string" ? { [opponent]: 1 } : opponent ?? config.opponents,
    agent.decoder.backend,
    textStyle(agent),
  );
  const meeting = evalSpec(config, rivals, { seat, attempts: rest.attempts, seed });
  const { seats, attempts } = meeting;
  const sampling = { temperature, topP, topK };
  const protocol: RolloutOptions = { ...config, attempts, sampling };

  const own: Scored[] = [], control: Scored[] = [];
  let transcript = "", showsComeback = false, unknownWords = 0, truncations = 0;
  const size = BATCH[textStyle(agent)];
  for (let first = 0; first < instances; first += size) {
    await pauseForEvents();
    signal?.throwIfAborted();
    const pairings = Array.from(
      { length: Math.min(size, instances - first) },
      (_, index) => drawRolloutSpec(keyFor(seed, "evaluation", first + index), rivals, seats),
    );
    const substitute = await substituteFor(reflections, env, agent, pairings, protocol);
    const wiped = config.memory === "none"
      ? undefined
      : deputy.score(pairings, { ...protocol, memory: "none" });
    const { rollouts } = await playBatch(env, agent, pairings, { ...protocol, substitute });
    for (const rollout of rollouts) unknownWords += rollout.unknownWords;
    for (const rollout of rollouts) truncations += rollout.truncations;
    own.push(...rollouts.map(scoresOnly));
    control.push(...await wiped?.() ?? own.slice(first));

    const comeback = rollouts.find(({ attempts }) =>
      !attempts[0].outcome.won && attempts.at(-1)!.outcome.won
    );
    if (!transcript || (comeback && !showsComeback)) {
      transcript = describeRollout(comeback ?? rollouts[0]);
    }
    showsComeback ||= !!comeback;
  }

  const ceiling = solve ? deputy.ceiling(meeting) : undefined;
  const exploitability = solve ? await solveExploitability(env, agent, protocol) : null;
  return {
    env: env.name,
    iteration: null,
    warnings: [],
    seats,
    ...summarize(own, attempts),
    control: summarize(control, attempts),
    opponents: summarizeByOpponent(own, attempts),
    ceiling: await ceiling?.() ?? null,
    exploitability,
    demonstrations: config.demonstrations.from,
    unknownWords,
    truncations,
    transcript,
  };
}

async function substituteFor(
  reflections: EvaluationSettings["reflections"],
  env: Environment,
  agent: Model,
  pairings: readonly RolloutSpec[],
  protocol: RolloutOptions,
): Promise<RolloutOptions["substitute"]> {
  if (reflections === "own") return undefined;
  if (reflections === "blank") return () => "";
  // The donors play other instances, and every attempt, so that each has all its reflections.
  const donors = pairings.map((pairing, index) => {
    const neighbour = pairings[(index + 1) % pairings.length];
    return { ...neighbour, instance: instanceFor(hash(pairing.instance), true) };
  });
  const { rollouts } = await playBatch(env, agent, donors, { ...protocol, stopOnWin: false });
  return (rollout, index) => rollouts[rollout].attempts[index + 1].reflection!.text;
}
