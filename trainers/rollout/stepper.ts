/** Steps one attempt of an environment, for a rollout or for the check. */

import type { Environment, Outcome, Play, Setup, Turn } from "../../envs/environment.ts";
import { checkOutcome, checkTurn } from "../../envs/validate.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import type { Watchdog } from "../../util/watchdog.ts";

export function stepError(
  env: Environment,
  instance: number,
  step: number,
  cause: unknown,
): InputError {
  const place = `instance ${instance}, step ${step}`;
  return new InputError(`${env.name} failed at ${place}: ${messageOf(cause)}`, { cause });
}

/** What an attempt starts from, without its random numbers. */
export type StepperSetup = Omit<Setup, "random" | "dice">;

/** A step that throws, hangs or returns a malformed value becomes an `InputError` with its place. */
export class Stepper {
  /** Whether the attempt has returned its outcome, and so needs no closing. */
  hasEnded = false;
  #play?: Play;

  constructor(
    private readonly env: Environment,
    private readonly setup: StepperSetup,
    private readonly watchdog: Watchdog,
  ) {}

  /** Takes an action, or opens the attempt if there is none. `step` counts the moves so far. */
  async next(step: number, action?: string): Promise<IteratorResult<Turn, Outcome>> {
    const { env, setup: { instance }, watchdog } = this;
    const call = (): ReturnType<Play["next"]> =>
      action === undefined ? this.#open() : this.#play!.next(action);
    try {
      const result = await watchdog.run(call, instance, step);
      this.hasEnded = !!result.done;
      if (result.done) checkOutcome(result.value);
      else checkTurn(result.value);
      return result;
    } catch (error) {
      throw stepError(env, instance, step, error);
    } finally {
      watchdog.stop();
    }
  }

  /** Runs the environment's own `finally` blocks, unless a step hangs. */
  async close(step: number, outcome: Outcome): Promise<void> {
    const { env, setup: { instance }, watchdog } = this;
    try {
      if (!watchdog.hasFired) {
        await watchdog.run(() => this.#play?.return?.(outcome), instance, step);
      }
    } catch (error) {
      throw stepError(env, instance, step, error);
    }
  }

  #open(): ReturnType<Play["next"]> {
    const { instance, attempt, text, seat, opponent } = this.setup;
    const random = new RandomStream(hash(instance));
    // The rollouts of a group share their luck, so their rewards differ only by their play.
    const dice = new RandomStream(hash(instance, attempt, 0));
    this.#play = this.env.play({ instance, attempt, random, dice, text, seat, opponent });
    if (typeof this.#play?.next === "function") return this.#play.next();
    throw new Error("play() must be a generator, declared as *play or async *play");
  }
}
