/** Steps one attempt of an environment, for a rollout or for the check. */

import type { Environment, Outcome, Play, Setup, Turn } from "../../envs/environment.ts";
import { checkOutcome, checkTurn } from "../../envs/validate.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import type { Watchdog } from "./watchdog.ts";

export function stepError(
  env: Environment,
  instance: number,
  step: number,
  cause: unknown,
): InputError {
  const place = `instance ${instance}, step ${step}`;
  return new InputError(`${env.name} failed at ${place}: ${messageOf(cause)}`, { cause });
}

/** A step that throws, hangs or returns a malformed value becomes an `InputError` with its place. */
export class Stepper {
  #play?: Play;

  constructor(
    private readonly env: Environment,
    private readonly setup: Omit<Setup, "random">,
    private readonly watchdog: Watchdog,
  ) {}

  /** Takes an action, or opens the attempt if there is none. `step` counts the moves so far. */
  next(step: number, action?: string): Promise<IteratorResult<Turn, Outcome>> {
    return this.#run(step, async () => {
      const result = await (action === undefined ? this.#open() : this.#play!.next(action));
      if (result.done) checkOutcome(result.value);
      else checkTurn(result.value);
      return result;
    });
  }

  /** Runs the environment's own `finally` blocks, unless a step hangs. */
  async close(step: number, outcome: Outcome): Promise<void> {
    if (!this.watchdog.hasFired) {
      await this.#run<unknown>(step, () => this.#play?.return?.(outcome));
    }
  }

  #open(): ReturnType<Play["next"]> {
    const random = new RandomStream(hash(this.setup.instance));
    this.#play = this.env.play({ ...this.setup, random });
    if (typeof this.#play?.next === "function") return this.#play.next();
    throw new Error("play() must be a generator, declared as *play or async *play");
  }

  async #run<T>(step: number, call: () => T | Promise<T>): Promise<T> {
    try {
      return await this.watchdog.run(call, this.setup.instance, step);
    } catch (error) {
      throw stepError(this.env, this.setup.instance, step, error);
    } finally {
      this.watchdog.stop();
    }
  }
}
