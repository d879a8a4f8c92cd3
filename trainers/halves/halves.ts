/**
 * Splits the built-in model's work in two, for two threads. Its kernel calls are too short to share,
 * and games and trees take as long as they do, so each thread runs all of the code on half the data.
 *
 * With one thread the halves run in turn. The thread count therefore changes no result.
 */

import { InputError } from "../../errors.ts";
import type { Backend } from "../../kernels/backend.ts";
import { baseShapes, loraShapes } from "../../models/architecture.ts";
import type { SavedModel } from "../../models/folders.ts";
import type { MemorySettings } from "../../models/memory.ts";
import { flatLength, type Parameters } from "../../models/parameters.ts";
import { budgetOf, planRunMemory } from "../budget.ts";
import type { Config } from "../config.ts";
import type { Candidate } from "../deputy.ts";
import { drawGroups, shapeOf } from "../groups.ts";
import { isBuiltIn, isCopyable, isModule } from "../modules.ts";
import type { Plan } from "../plan.ts";
import type { Rival } from "../population.ts";
import type { Pairing } from "../rollouts.ts";
import { type Played, record, type Round, type Workers } from "../rounds.ts";
import type { Meeting } from "../solvers.ts";
import type { WarmStartOptions } from "../warm_start.ts";
import { MAX_WEIGHTS, Pair } from "./pair.ts";

/** Less work does not repay starting a thread, or making smaller batches. */
const LEAST = { warmTokens: 50_000, rollouts: 64 };

function isSmall({ architecture }: SavedModel, { lora }: Config): boolean {
  return [baseShapes(architecture), loraShapes(architecture, lora)]
    .every((shapes) => flatLength(shapes) <= MAX_WEIGHTS);
}

function isEnvironmentsOwn(rival: Rival): boolean {
  return "script" in rival && !isModule(rival.name);
}

export class Halves implements AsyncDisposable {
  #pair?: Pair;
  #isTraining = false;

  private constructor(
    private readonly plan: Plan,
    private readonly backend: Backend,
    private readonly warn: (message: string) => void,
  ) {}

  /** Undefined unless another thread may load a copy of the environment. */
  static of(plan: Plan, backend: Backend, warn: (message: string) => void): Halves | undefined {
    if (backend.name !== "cpu" || !isCopyable(plan.env, plan)) return undefined;
    return new Halves(plan, backend, warn);
  }

  /** Undefined for a short warm start. The far half loads while the vocabulary is learned. */
  tutoring(): WarmStartOptions["tutorFor"] {
    const { config } = this.plan;
    if (config.builtin.tokens < LEAST.warmTokens) return undefined;
    const pair = this.#start();
    return async (model) => {
      if (!isSmall(model, config)) return undefined;
      await pair.beginWarmStart(model);
      return (weights, gradients) => pair.learn(weights, gradients);
    };
  }

  /** Undefined for a small iteration, and if an opponent is not one of the environment's own. */
  async workers(base: SavedModel, population: readonly Rival[]): Promise<Workers | undefined> {
    const { config } = this.plan;
    const isLarge = config.groups * shapeOf(config).groupSize >= LEAST.rollouts &&
      config.groups > 1;
    const isScripted = config.league.every === 0 && population.every(isEnvironmentsOwn);
    const limits = isLarge && isScripted && isSmall(base, config) && await this.#limitsOfHalf(base);
    if (!limits) return undefined;
    const pair = this.#start();
    await pair.beginTraining(base, limits);
    this.#isTraining = true;
    return {
      isAbortable: false,
      begin: (...args) => beginRound(pair, config, ...args),
      headStart: (done, weights, rivals) =>
        pair.headStart(done, dealGroups(drawGroups(config, done, rivals)), weights),
    };
  }

  /** Undefined unless the halves are training, and can both play these opponents. */
  candidate(weights: Parameters, examiners: readonly Rival[]): Candidate | undefined {
    return this.#pairFor(examiners)?.candidate(weights);
  }

  /** Lets the far half work on a ceiling while it waits, if it will be asked for it in the end. */
  async beginCeiling(meeting: Meeting): Promise<void> {
    // A user's solver may count on its opponents to answer at once.
    if (isBuiltIn(this.plan)) await this.#pairFor(meeting.rivals)?.beginCeiling(meeting);
  }

  #start(): Pair {
    return this.#pair ??= new Pair(this.plan.env, this.plan.config, this.warn);
  }

  #pairFor(examiners: readonly Rival[]): Pair | undefined {
    return this.#isTraining && examiners.every(isEnvironmentsOwn) ? this.#pair : undefined;
  }

  /** Undefined if the memory budget has no room for two. */
  async #limitsOfHalf(base: SavedModel): Promise<MemorySettings | undefined> {
    const { plan: { env, config }, backend } = this;
    const groups = Math.ceil(config.groups / 2), memoryBudget = budgetOf(config, backend) / 2e9;
    try {
      return await planRunMemory(env, base, { ...config, groups, memoryBudget }, backend);
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#pair?.[Symbol.asyncDispose]();
  }
}

/** Groups of one seat and a like opponent take about as long, so they are dealt out in turn. */
function dealGroups(drawn: readonly Pairing[][]): number[][] {
  const sides: number[][] = [[], []];
  const bySeat = Map.groupBy(drawn.keys(), (group) => drawn[group][0].seat);
  [...bySeat.values()].flat().forEach((group, index) => sides[index % 2].push(group));
  return sides.map((side) => side.sort((a, b) => a - b));
}

async function beginRound(
  pair: Pair,
  config: Config,
  done: number,
  weights: Parameters,
  rivals: readonly Rival[],
): Promise<Round> {
  const drawn = drawGroups(config, done, rivals), sides = dealGroups(drawn);
  const tallies = await pair.play(done, sides, weights);
  const played: Played = { rollouts: [], tokens: 0, sample: "" };
  tallies.forEach((tally, side) => record(played, drawn, sides[side], tally));
  return { played, gradientOf: (_, gradients) => pair.learn(weights, gradients) };
}
