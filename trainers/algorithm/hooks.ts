/** The parts of the algorithm that a user can replace. They all run in the learner's own thread. */

import { importDefault, isModule } from "../../envs/modules.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { type Config, IN_CODE, type MethodName } from "../config/schema.ts";
import type { Move } from "../rollout/attempts.ts";
import type { Rollout } from "../rollout/batch.ts";
import type { Reply } from "../rollout/player.ts";
import { type Advantages, type Method, METHODS } from "./credit.ts";

/**
 * Gives an iteration's rollouts their advantages. The rollouts of a group share an instance.
 *
 * @example A rollout is as good as its last attempt, against the mean of its group.
 * ```ts
 * import { type CreditRule, train } from "../../mod.ts";
 *
 * const lastAttempt: CreditRule = (groups) =>
 *   groups.map((group) => {
 *     const rewards = group.map(({ attempts }) => attempts.at(-1)!.reward);
 *     const mean = rewards.reduce((a, b) => a + b) / rewards.length;
 *     return rewards.map((reward) => reward - mean);
 *   });
 *
 * const out = await Deno.makeTempDir();
 * const quick = { iterations: 2, groups: 2, builtin: { tokens: 0 }, evaluation: { instances: 8 } };
 * await train({ env: "kuhn", out, method: lastAttempt, ...quick });
 * await Deno.remove(out, { recursive: true });
 * ```
 */
export type CreditRule = (
  groups: readonly (readonly Rollout[])[],
  config: Config,
) => Advantages | Promise<Advantages>;

/** A move or a reflection in a minibatch. Its lists have an entry for each token that was chosen. */
export interface ScoredReply {
  /** The reply itself. Only a move has a `turn`. */
  reply: Reply | Move;
  /** The rollout that it belongs to. */
  rollout: Rollout;
  /** What the credit rule gave it. */
  advantage: number;
  /** The tokens' log-probabilities at the present weights. */
  logProbs: readonly number[];
  /** Their log-probabilities when they were sampled. */
  sampledLogProbs: readonly number[];
}

/** A minibatch's loss, and its derivative by each of the replies' `logProbs`. */
export interface LossResult {
  /** It is only logged. */
  loss: number;
  /** A list for each reply, as long as its `logProbs`. */
  gradients: readonly (readonly number[])[];
}

/** Takes the place of PPO's clipped loss. The entropy bonus and the KL term are added to it. */
export type Loss = (
  replies: readonly ScoredReply[],
  config: Config,
) => LossResult | Promise<LossResult>;

/** Reads the rollouts of each iteration, by group. Iterations count from 1. It must not change them. */
export type RolloutListener = (
  groups: readonly (readonly Rollout[])[],
  iteration: number,
) => void | Promise<void>;

/** The settings that a program may give as functions, and a config file as modules. */
export interface Hooks {
  method?: CreditRule;
  loss?: Loss;
  onRollouts?: RolloutListener;
}

const ROLES = { method: "the credit rule", loss: "the loss", onRollouts: "the reader of rollouts" };

export interface Algorithm {
  credit: Method["credit"];
  /** Absent for PPO's loss, which a kernel computes. */
  loss?: Loss;
  onRollouts?: RolloutListener;
}

/** Takes the functions out of a program's options. A listener changes no result, so it is not saved. */
export function separateHooks(
  options: Partial<Record<keyof Hooks, unknown>>,
): { hooks: Hooks; names: Partial<Record<keyof Hooks, string>> } {
  const keys = (["method", "loss", "onRollouts"] as const).filter((key) =>
    typeof options[key] === "function"
  );
  return {
    hooks: Object.fromEntries(keys.map((key) => [key, options[key]])),
    names: Object.fromEntries(keys.map((key) => [key, key === "onRollouts" ? undefined : IN_CODE])),
  };
}

/** Finds the functions that a config names. `given` are those that a program passed. */
export async function loadAlgorithm(config: Config, given: Hooks = {}): Promise<Algorithm> {
  const load = async <Key extends keyof Hooks>(key: Key): Promise<Hooks[Key]> => {
    const name = given[key] ? IN_CODE : config[key] ?? "";
    if (name !== IN_CODE && !isModule(name)) return undefined;
    const hook = name === IN_CODE ? given[key] : await importDefault(name);
    if (typeof hook !== "function") {
      throw new InputError(
        name === IN_CODE
          ? `the run's ${key} was a function in a program: pass it again as the ${key} option`
          : `${name} must have ${ROLES[key]} as its default export, but that is not a function`,
      );
    }
    return (async (list: readonly unknown[], second: unknown) => {
      try {
        // Sorting a list in place would pair the results with the wrong rollouts or replies.
        return await hook(Object.freeze(list.map(Object.freeze)), second);
      } catch (error) {
        const frame = (error as Error)?.stack?.match(/^ +at .*:\d+:\d+\)?$/m)?.[0].trim() ?? "";
        throw new InputError(`${ROLES[key]} failed: ${messageOf(error)} ${frame}`, {
          cause: error,
        });
      }
    }) as Hooks[Key];
  };
  return {
    credit: await load("method") ?? METHODS[config.method as MethodName].credit,
    loss: await load("loss"),
    onRollouts: await load("onRollouts"),
  };
}

/** Refuses the part of a hook's result at `place`, unless it is a list with an entry for `each` thing. */
export function checkList(value: unknown, length: number, place: string, each: string): unknown[] {
  const isList = Array.isArray(value) || ArrayBuffer.isView(value);
  const list = isList ? Array.from(value as ArrayLike<unknown>) : undefined;
  if (list?.length === length) return list;
  const found = list ? `has ${list.length}` : `is ${String(value)}`;
  throw new InputError(
    `${place} must be a list of ${length}, but ${found}. It needs an entry for each ${each}`,
  );
}

export function checkNumber(value: unknown, place: () => string): number {
  if (typeof value === "number" && Number.isFinite(value)) return value;
  throw new InputError(`${place()} must be a finite number, but is ${String(value)}`);
}
