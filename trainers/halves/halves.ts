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
import { GradientSum, type Played, record, type Round, type Workers } from "../rounds.ts";
import { minibatchesOf, type Sums, totalOf } from "../update.ts";
import type { Tutor } from "../warm_start.ts";
import type { PostedModel } from "./half.ts";
import { HalfThread, type Handle, LocalHalf } from "./thread.ts";

/** Less work does not repay starting a thread, or making smaller batches. */
const LEAST = { warmTokens: 50_000, rollouts: 64 };

function postedOf({ tokenizer: { words }, architecture, tensors }: SavedModel): PostedModel {
  return { words, architecture, tensors };
}

/** Each half takes every other group of each minibatch. */
export function splitGroups(config: Config): [number[], number[]] {
  const sides: [number[], number[]] = [[], []];
  minibatchesOf(config).flat().forEach((group, index) => sides[index % 2].push(group));
  for (const side of sides) side.sort((a, b) => a - b);
  return sides;
}

export class Halves implements AsyncDisposable {
  /** The other thread's half comes first, so that it is told to start before this thread is busy. */
  #handles?: Promise<[Handle, Handle]>;

  private constructor(private readonly plan: Plan, private readonly backend: Backend) {}

  /** Undefined unless another thread may load a copy of the environment. */
  static of(plan: Plan, backend: Backend): Halves | undefined {
    return backend.name === "cpu" && isCheapToCopy(plan) ? new Halves(plan, backend) : undefined;
  }

  /** Undefined for a short warm start. */
  async tutor(model: SavedModel): Promise<Tutor | undefined> {
    if (this.plan.config.builtin.tokens < LEAST.warmTokens) return undefined;
    await this.#each((half, side) => half.call("beginWarmStart", postedOf(model), side));
    return (weights, gradients) => this.#learn(weights, gradients);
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
    await this.#each((half) => half.call("beginTraining", postedOf(base), limits));
    return { isAbortable: false, begin: (...args) => this.#begin(...args) };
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

  async #begin(done: number, weights: Parameters, rivals: readonly Rival[]): Promise<Round> {
    const { config } = this.plan, sides = splitGroups(config), values = await weights.values();
    const tallies = await this.#each((half, side) => half.call("play", done, sides[side], values));
    const drawn = drawGroups(config, done, rivals);
    const played: Played = { rollouts: [], tokens: 0, sample: "" };
    tallies.forEach((tally, side) => record(played, drawn, sides[side], tally));
    return { played, gradientOf: (_, gradients) => this.#learn(weights, gradients) };
  }

  /** Sets `gradients` to the mean gradient of both halves' next lessons. */
  async #learn(weights: Parameters, gradients: Parameters): Promise<Sums> {
    const [far, near] = await this.#open(), values = await weights.values();
    const pending = Promise.all([far.call("learn", values), near.call("learn", values)]);
    const parts = await pending;
    const total = new GradientSum(gradients), sums = totalOf(parts.map(({ sums }) => sums));
    for (const { gradient } of parts) total.add(gradient);
    total.finish(sums.decisions);
    return sums;
  }

  async #each<T>(call: (half: Handle, side: number) => Promise<T>): Promise<T[]> {
    return await Promise.all((await this.#open()).map(call));
  }

  #open(): Promise<[Handle, Handle]> {
    const { config } = this.plan, { threads = navigator.hardwareConcurrency } = config;
    const opened = async (half: Handle, threads: number): Promise<Handle> => {
      await half.call("open", config, threads);
      return half;
    };
    const apart = async (): Promise<Handle> => {
      let thread: HalfThread | undefined;
      try {
        if (threads > 1) return await opened(thread = new HalfThread(), Math.floor(threads / 2));
      } catch {
        // Deno may lack the permission to read this module again.
        thread?.end();
      }
      return await opened(new LocalHalf(), 1);
    };
    return this.#handles ??= Promise.all([
      apart(),
      opened(new LocalHalf(), Math.ceil(threads / 2)),
    ]);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const half of await this.#handles ?? []) {
      await half.call("close").catch(() => {});
      half.end();
    }
  }
}
