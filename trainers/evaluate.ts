/**
 * Evaluation on held-out instances. Success within k attempts rises with k even for an agent that
 * learns nothing, so each result comes with its control and, where one can be computed, its ceiling.
 */

import { z } from "npm:zod@4.6.7";
import type { Ceiling, Environment, Seat } from "../envs/environment.ts";
import { InputError } from "../errors.ts";
import { validate } from "../files.ts";
import { openBackend } from "../kernels/open.ts";
import { hash, RandomStream } from "../kernels/random.ts";
import type { Model } from "../models/model.ts";
import type { Sampling } from "../models/sampler.ts";
import { planRunMemory } from "./budget.ts";
import { type Config, envSchema, fields } from "./config.ts";
import { type Candidate, deputyHere, scoresOnly } from "./deputy.ts";
import { instanceFor, keyFor } from "./keys.ts";
import { closing, environmentOfRun } from "./modules.ts";
import { pauseForEvents } from "./pause.ts";
import { anchoredEnv } from "./plan.ts";
import { loadPopulation, type Rival, rivalAt } from "./population.ts";
import { describeRollout, type Pairing, playBatch, type RolloutOptions } from "./rollouts.ts";
import { RunFolder } from "./run_folder.ts";
import { demonstrationsOf, placeAgent, readAgent } from "./saved_agent.ts";
import { styleOf } from "./seating.ts";
import { exploitabilityOf, meetingOf } from "./solvers.ts";
import { type Results, type Scored, summarize, summarizeByOpponent } from "./statistics.ts";

/** As in the paper's validation. */
export const EVALUATION_SAMPLING: Sampling = { temperature: 0.7, topP: 0.8, topK: 20 };

/** Rollouts in one token tree. A pretrained model's tokens are worth sharing more widely. */
const BATCH = { terse: 256, full: 4096 };

/** What to evaluate on. By default: the run's own opponents, seats and number of attempts. */
export interface EvaluateOptions {
  /** The environment, which is needed if the run was given it as an object. */
  env?: Environment;
  /** Options of the environment to change, such as `{ boxes: 3 }` or `{ data: "levels.xsb" }`. */
  envOptions?: Readonly<Record<string, unknown>>;
  /** Takes the checkpoint that did best in validation, not the last. */
  best?: boolean;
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

const optionsSchema = z.strictObject({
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
  /** One rollout as text: if there is one, the first that was won only after a failure. */
  transcript: string;
}

/**
 * Evaluates a run's agent on instances that training never draws.
 *
 * @example
 * ```ts
 * import { evaluate, train } from "../mod.ts";
 *
 * const out = await Deno.makeTempDir();
 * const { run } = await train({ env: "kuhn", out, iterations: 2, builtin: { tokens: 2000 } });
 * const { reward, control, ceiling } = await evaluate(run, { opponent: "aggressive", attempts: 5 });
 * console.log(reward, control.reward, ceiling?.reward);
 * await Deno.remove(out, { recursive: true });
 * ```
 */
export async function evaluate(run: string, options: EvaluateOptions = {}): Promise<Evaluation> {
  const { env: given, envOptions, best, ...rest } = options;
  const choice = validate(optionsSchema, rest, "bad option");
  const folder = new RunFolder(run), saved = await readAgent(folder, best);
  if (envOptions && (given || saved.envInCode)) {
    throw new InputError("envOptions need an environment that is made from its name");
  }
  const envConfig = validate(envSchema, { ...saved.config.env, ...envOptions }, "bad option: env");
  const env = await environmentOfRun(
    { ...saved, config: { ...saved.config, env: anchoredEnv(envConfig) } },
    given,
  );
  await using _owner = closing(given ? undefined : env);
  using backend = await openBackend(choice);
  const { config } = saved, attempts = choice.attempts ?? config.attempts;
  const batch = {
    ...config,
    attempts,
    groups: Math.min(BATCH[styleOf(saved.base)], choice.instances),
    groupSize: 1,
  };
  const limits = await planRunMemory(env, saved.base, batch, backend, { heldOut: true });
  const agent = { ...await placeAgent(backend, saved), limits };
  const evaluation = await evaluateModel(env, { agent }, config, rest);
  evaluation.demonstrations ??= await demonstrationsOf(folder.file("base"));
  return evaluation;
}

export function drawPairing(
  key: number,
  rivals: readonly Rival[],
  seats: readonly Seat[],
  heldOut = true,
): Pairing {
  const random = new RandomStream(hash(key, 0, 0));
  return {
    instance: instanceFor(hash(key), heldOut),
    seat: random.pick(seats),
    rival: rivalAt(rivals, random.float()),
    key,
  };
}

export async function evaluateModel(
  env: Environment,
  { agent, deputy = deputyHere(env, agent) }: Candidate,
  config: Config,
  options: Omit<EvaluateOptions, "env" | "envOptions" | "best">,
  signal?: AbortSignal,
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
    styleOf(agent),
  );
  const meeting = meetingOf(config, rivals, { seat, attempts: rest.attempts, seed });
  const { seats, attempts } = meeting;
  const sampling = { temperature, topP, topK };
  const protocol: RolloutOptions = { ...config, attempts, sampling };

  const own: Scored[] = [], control: Scored[] = [];
  let transcript = "", showsComeback = false, unknownWords = 0;
  const size = BATCH[styleOf(agent)];
  for (let first = 0; first < instances; first += size) {
    await pauseForEvents();
    signal?.throwIfAborted();
    const pairings = Array.from(
      { length: Math.min(size, instances - first) },
      (_, index) => drawPairing(keyFor(seed, "evaluation", first + index), rivals, seats),
    );
    const substitute = await substituteFor(reflections, env, agent, pairings, protocol);
    const wiped = config.memory === "none"
      ? undefined
      : deputy.score(pairings, { ...protocol, memory: "none" });
    const { rollouts } = await playBatch(env, agent, pairings, { ...protocol, substitute });
    for (const rollout of rollouts) unknownWords += rollout.unknownWords;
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
  const exploitability = solve ? await exploitabilityOf(env, agent, protocol) : null;
  return {
    env: env.name,
    seats,
    ...summarize(own, attempts),
    control: summarize(control, attempts),
    opponents: summarizeByOpponent(own, attempts),
    ceiling: await ceiling?.() ?? null,
    exploitability,
    demonstrations: config.demonstrations.from,
    unknownWords,
    transcript,
  };
}

async function substituteFor(
  reflections: EvaluateOptions["reflections"],
  env: Environment,
  agent: Model,
  pairings: readonly Pairing[],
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
