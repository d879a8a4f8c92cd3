/** Numbers the goals without listing them, and divides them by product. */

import { InputError } from "../../util/errors.ts";
import { FIRST_HELD_OUT } from "../environment.ts";
import type { Catalogue, Instruction } from "./catalogue.ts";
import { drawFor, priceOf, type Product } from "./product.ts";

const NO_LIMIT = 1_000_000;
const HIGHEST_LIMIT = 990;

export interface Goal {
  product: Product;
  /** The goal as the shopper reads it. */
  text: string;
  attributes: readonly string[];
  /** The wanted options. In an instruction that a person wrote, they have no names. */
  options: readonly { name?: string; value: string }[];
  priceLimit: number;
}

/** The goals of some instructions, in order. A full catalogue has millions. */
export class GoalList {
  readonly count: number;
  readonly instructions: readonly Instruction[];
  /** The number of each instruction's first goal. */
  readonly #starts: number[];

  constructor(instructions: readonly Instruction[]) {
    let count = 0;
    this.instructions = instructions.filter((instruction) => goalCount(instruction) > 0);
    this.#starts = this.instructions.map((instruction) => {
      const start = count;
      count += goalCount(instruction);
      return start;
    });
    this.count = count;
  }

  at(index: number): Goal {
    let low = 0, high = this.#starts.length;
    while (high - low > 1) {
      const middle = (low + high) >>> 1;
      if (this.#starts[middle] <= index) low = middle;
      else high = middle;
    }
    return makeGoal(this.instructions[low], index - this.#starts[low]);
  }

  /** Goes round the instructions, so that each comes up as often, however many goals it has. */
  inTurn(index: number): Goal {
    const { length } = this.instructions, instruction = this.instructions[index % length];
    return makeGoal(instruction, Math.floor(index / length));
  }

  *[Symbol.iterator](): Generator<Goal> {
    for (let index = 0; index < this.count; index++) yield this.at(index);
  }
}

function goalCount({ product, options }: Instruction): number {
  return options ? 1 : product.options.reduce((count, { values }) => count * values.length, 1);
}

function makeGoal({ product, text, attributes, options }: Instruction, index: number): Goal {
  const priceLimit = limitFor(product, options ? text : "");
  const price = priceLimit === NO_LIMIT
    ? ""
    : `, and price lower than ${priceLimit.toFixed(2)} dollars`;
  const common = { product, attributes, priceLimit };
  if (options) {
    return { ...common, text: text + price, options: options.map((value) => ({ value })) };
  }
  // The last name in the alphabet changes fastest.
  const groups = product.options.toSorted((a, b) => a.name < b.name ? 1 : -1);
  const chosen = groups.map(({ name, values }) => {
    const value = values[index % values.length];
    index = Math.floor(index / values.length);
    return { name, value };
  }).reverse();
  const wanted = chosen.map(({ name, value }) => `${name}: ${value}`).join(", and ");
  return { ...common, text: text + (wanted && ` with ${wanted}`) + price, options: chosen };
}

/** The larger of two of the next four multiples of 10 above the price. */
function limitFor(product: Product, salt: string): number {
  const next = 10 * Math.floor(priceOf(product) / 10) + 10;
  const limits = [0, 10, 20, 30].map((step) => next + step).filter((at) => at <= HIGHEST_LIMIT);
  const largerOfPairs = limits.flatMap((limit, below) => Array<number>(below).fill(limit));
  const draw = drawFor(product, `limit ${salt}`);
  return largerOfPairs[Math.floor(draw * largerOfPairs.length)] ?? NO_LIMIT;
}

export type Split = "validation" | "tuning" | "all";

/** The ASIN alone decides, so a product stays on its side whatever the catalogue or kind of goal. */
export function shareOf(product: Product): "validation" | "tuning" | "training" {
  const draw = drawFor(product, "split");
  return draw < 0.2 ? "validation" : draw < 0.4 ? "tuning" : "training";
}

export class Goals {
  readonly training: GoalList;
  readonly evaluation: GoalList;
  readonly #source: string;

  /** Tuning products are trained on, unless they are what is evaluated. */
  constructor({ source, instructions }: Catalogue, private readonly split: Split) {
    const training: Instruction[] = [], evaluation: Instruction[] = [];
    let total = 0;
    for (const instruction of instructions) {
      total += goalCount(instruction);
      if (!(total <= FIRST_HELD_OUT)) {
        throw new InputError(
          `${source}: the options of ${instruction.product.asin} take the goals past the limit of ${FIRST_HELD_OUT}`,
        );
      }
      const share = shareOf(instruction.product);
      if (share === split || split === "all") evaluation.push(instruction);
      if (share !== split && share !== "validation") training.push(instruction);
    }
    this.training = new GoalList(training);
    this.evaluation = new GoalList(evaluation);
    this.#source = source;
  }

  /**
   * Instances count through their side's goals. Past the last, evaluation's start again, and
   * training's take products in turn: by goal, a dozen shirts and shoes would be half of training.
   */
  of(instance: number): Goal {
    const isHeldOut = instance >= FIRST_HELD_OUT;
    const list = isHeldOut ? this.evaluation : this.training;
    if (list.count > 0) {
      if (isHeldOut) return list.at((instance - FIRST_HELD_OUT) % list.count);
      return instance < list.count ? list.at(instance) : list.inTurn(instance);
    }
    throw new InputError(
      isHeldOut
        ? `${this.#source} has no goal for a ${this.split} product: add products, or set env.split to "all"`
        : `${this.#source} has goals only for held-out products, whose instances start at ${FIRST_HELD_OUT}`,
    );
  }
}
