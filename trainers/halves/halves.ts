/**
 * Splits the built-in model's work in two, for two threads. Its kernel calls are too short to share,
 * and games and trees take as long as they do, so each thread runs all of the code on half the data.
 *
 * With one thread the halves run in turn. The thread count therefore changes no result.
 */

import { InputError } from "../../errors.ts";
import type { Backend } from "../../kernels/backend.ts";
import type { SavedModel } from "../../models/folders.ts";
import type { MemorySettings } from "../../models/memory.ts";
import type { Parameters } from "../../models/parameters.ts";
import { budgetOf, planRunMemory } from "../budget.ts";
import type { Config } from "../config.ts";
import { drawGroups, shapeOf } from "../groups.ts";
import { isCheapToCopy, isModule } from "../modules.ts";
import type { Plan } from "../plan.ts";
import type { Rival } from "../population.ts";
import { type Played, record, type Round, type Workers } from "../rounds.ts";
import { minibatchesOf } from "../update.ts";
import type { Tutor } from "../warm_start.ts";
import type { PostedModel } from "./half.ts";
import { Pair } from "./pair.ts";

/** Less work does not repay starting a thread, or making smaller batches. */
const LEAST = { warmTokens: 50_000, rollouts: 64 };

function postedOf({ tokenizer: { words }, architecture, tensors }: SavedModel): PostedModel {
  return { words, architecture, tensors };
}

export class Halves implements AsyncDisposable {
  #pair?: Pair;

  private constructor(private readonly plan: Plan, private readonly backend: Backend) {}

  /** Undefined unless another thread may load a copy of the environment. */
  static of(plan: Plan, backend: Backend): Halves | undefined {
    return backend.name === "cpu" && isCheapToCopy(plan) ? new Halves(plan, backend) : undefined;
  }

  /** Undefined for a short warm start. */
  async tutor(model: SavedModel): Promise<Tutor | undefined> {
    if (this.plan.config.builtin.tokens < LEAST.warmTokens) return undefined;
    const pair = this.#pair ??= await Pair.open(this.plan.config);
    await pair.each((half, side) => half.call("beginWarmStart", postedOf(model), side));
    return async (weights, gradients) => pair.learn(await weights.values(), gradients);
  }

  /** Undefined for a small iteration, and if an opponent is not one of the environment's own. */
  async workers(base: SavedModel, population: readonly Rival[]): Promise<Workers | undefined> {
    const { config } = this.plan;
    const isLarge = config.groups * shapeOf(config).groupSize >= LEAST.rollouts &&
      minibatchesOf(config).every(({ length }) => length >= 2);
    const isScripted = config.league.every === 0 &&
      population.every((rival) => "script" in rival && !isModule(rival.name));
    const limits = isLarge && isScripted && await this.#limitsOfHalf(base);
    if (!limits) return undefined;
    const pair = this.#pair ??= await Pair.open(config);
    await pair.each((half) => half.call("beginTraining", postedOf(base), limits));
    return new HalfRounds(pair, config);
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

class HalfRounds implements Workers {
  readonly isAbortable = false;
  readonly #sides: [number[], number[]] = [[], []];

  constructor(private readonly pair: Pair, private readonly config: Config) {
    // Each half takes every other group of each minibatch.
    minibatchesOf(config).flat().forEach((group, index) => this.#sides[index % 2].push(group));
    for (const side of this.#sides) side.sort((a, b) => a - b);
  }

  begin(done: number, weights: Parameters, rivals: readonly Rival[]): Promise<Round> {
    const { pair, config } = this, played: Played = { rollouts: [], tokens: 0, sample: "" };
    const gradientOf: Round["gradientOf"] = async ([firstGroup], gradients) => {
      const values = await weights.values();
      if (firstGroup > 0) return await pair.learn(values, gradients);
      // The first gradient is at the weights that sample, so no half waits for the other's play.
      const [tallies, sums] = await Promise.all([
        pair.each((half, side) => half.call("play", done, this.#sides[side], values)),
        pair.learn(values, gradients),
      ]);
      const drawn = drawGroups(config, done, rivals);
      tallies.forEach((tally, side) => record(played, drawn, this.#sides[side], tally));
      return sums;
    };
    return Promise.resolve({ played, gradientOf });
  }
}
