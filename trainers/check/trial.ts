/** One attempt that is stepped by hand and recorded, so that it can be repeated and compared. */

import { createContext, Script } from "node:vm";
import type { Environment, Outcome, Play, Seat, TextStyle, Turn } from "../../envs/environment.ts";
import { hash, RandomStream } from "../../kernels/random.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { checkOutcome, checkTurn } from "../rollout/attempts.ts";
import { randomAction } from "../rollout/random_play.ts";

/** An environment, and the terms on which it is tried. */
export interface Subject {
  env: Environment;
  text: TextStyle;
  maxTurns: number;
  /** In seconds. */
  stepTimeout: number;
  /** Whether a step that loops for ever is interrupted. It costs about 0.1 ms a step. */
  interrupt: boolean;
}

export interface Start {
  instance: number;
  seat: Seat;
  /** What `Math.random` is to give before the first turn, as in an earlier trial. */
  draws?: readonly number[];
}

/** Given a turn and how many came before it, the action; undefined cuts the attempt short. */
export type Chooser = (turn: Turn, step: number) => string | undefined;

/** Awaiting the opponent lets no timer run, so a loop of nothing else has to be counted. */
const MAX_OPPONENT_MOVES = 100_000;

export function atRandom(key: number): Chooser {
  const random = new RandomStream(key);
  return (turn) => randomAction(turn, random);
}

export class Trial {
  readonly actions: string[] = [];
  /** Each turn and the outcome as JSON. `reports[i]` followed `i` actions. */
  readonly reports: string[] = [];
  /** The turn that awaits an action. */
  turn?: Turn;
  outcome?: Outcome;
  reward = 0;
  /** Whether any turn took text that it did not list. */
  isOpenEnded = false;
  /** Whether `setup.random` was drawn from. */
  isSeeded = false;
  /** What `Math.random` gave before the first turn, if steps are interrupted. */
  readonly openingDraws: number[] = [];
  /** Whether `Math.random` was seen to be drawn from after an action. */
  drawsLater = false;
  #play?: Play;
  #opponentMoves = 0;
  #isStuck = false;

  constructor(private readonly subject: Subject, readonly start: Start) {}

  /** Opens the attempt, or takes one action. False once there is nothing more to do. */
  async step(choose: Chooser): Promise<boolean> {
    if (this.#play) {
      const mayAct = this.turn && this.actions.length < this.subject.maxTurns;
      const action = mayAct ? choose(this.turn!, this.actions.length) : undefined;
      if (action === undefined) return false;
      this.actions.push(action);
    }
    try {
      this.#record(await this.#inTime(() => this.#advance()));
    } catch (error) {
      const last = this.actions.at(-1);
      const after = last === undefined ? "" : ` (after the legal action ${JSON.stringify(last)})`;
      throw this.fault(messageOf(error) + after, this.actions.length, error);
    }
    return true;
  }

  /** Runs the environment's own `finally` blocks. */
  async close(): Promise<void> {
    if (this.#isStuck || this.outcome) return;
    try {
      await this.#inTime(() => this.#play?.return?.({ observation: "", reward: 0, won: false }));
    } catch (error) {
      throw this.fault(messageOf(error), this.actions.length, error);
    }
  }

  fault(problem: string, step: number, cause?: unknown): InputError {
    const place = `instance ${this.start.instance}, step ${step}`;
    return new InputError(`${this.subject.env.name} failed at ${place}: ${problem}`, { cause });
  }

  #advance(): ReturnType<Play["next"]> {
    if (this.#play) return this.#play.next(this.actions.at(-1)!);
    const { env, text } = this.subject, stream = new RandomStream(hash(this.start.instance));
    const seeded = <T>(draw: T): T => (this.isSeeded = true, draw);
    this.#play = env.play({
      ...this.start,
      text,
      random: {
        float: () => seeded(stream.float()),
        int: (bound) => seeded(stream.int(bound)),
        pick: (items) => seeded(stream.pick(items)),
      },
      opponent: (turn) => this.#respond(turn),
    });
    if (typeof this.#play?.next === "function") return this.#play.next();
    throw new Error("play() must be a generator, declared as *play or async *play");
  }

  // deno-lint-ignore require-await
  async #respond(turn: Turn): Promise<string> {
    if (!this.subject.env.opponents) {
      throw new Error("it called setup.opponent, but declares no opponents");
    }
    if (++this.#opponentMoves > MAX_OPPONENT_MOVES) {
      throw new Error(`the attempt never ends: the opponent has moved ${MAX_OPPONENT_MOVES} times`);
    }
    return randomAction(turn, new RandomStream(hash(this.start.instance, this.#opponentMoves)));
  }

  #record({ done, value }: IteratorResult<Turn, Outcome>): void {
    if (done) checkOutcome(value);
    else checkTurn(value);
    [this.turn, this.outcome] = done ? [undefined, value] : [value, undefined];
    const { task, observation, actions, open, lenient, state, reward = 0, won } = value as
      & Turn
      & Outcome;
    this.reports.push(JSON.stringify({ task, observation, actions, open, state, reward, won }));
    this.reward += reward;
    this.isOpenEnded ||= !!open || !!lenient;
  }

  #draw(fresh: number): number {
    this.drawsLater ||= this.actions.length > 0;
    if (this.drawsLater) return fresh;
    const value = this.start.draws?.[this.openingDraws.length] ?? fresh;
    this.openingDraws.push(value);
    return value;
  }

  async #inTime<T>(call: () => T | Promise<T>): Promise<T> {
    const { stepTimeout, interrupt } = this.subject, milliseconds = Math.ceil(1000 * stepTimeout);
    const hung = (): Error => {
      this.#isStuck = true;
      return new Error(`it hangs: no answer within stepTimeout (${stepTimeout} s)`);
    };
    const draw = (fresh: number): number => this.#draw(fresh);
    const result = interrupt ? underWatch(call, milliseconds, hung, draw) : call();
    if (!(result instanceof Promise)) return result;
    const { promise: late, reject } = Promise.withResolvers<never>();
    const timer = setTimeout(() => reject(hung()), milliseconds);
    return await Promise.race([result, late]).finally(() => clearTimeout(timer));
  }
}

let sandbox: { script: Script; context: { call?: () => unknown } } | undefined;

/**
 * Runs a call up to its first `await`, stopping it if it takes too long and passing what it takes
 * from `Math.random` through `draw`. No timer can stop a loop, but the engine does when a script's
 * time is up.
 */
function underWatch<T>(
  call: () => T,
  timeout: number,
  hung: () => Error,
  draw: (fresh: number) => number,
): T {
  sandbox ??= { script: new Script("call()"), context: createContext({}) };
  const { script, context } = sandbox, { random } = Math;
  context.call = call;
  Math.random = (): number => draw(random());
  try {
    return script.runInContext(context, { timeout });
  } catch (error) {
    throw (error as { code?: string })?.code === "ERR_SCRIPT_EXECUTION_TIMEOUT" ? hung() : error;
  } finally {
    Math.random = random;
    context.call = undefined;
  }
}

/** Plays attempts that are open at once, a step of each in turn. */
export async function playTrials(
  subject: Subject,
  ...plans: readonly (readonly [Start, Chooser])[]
): Promise<Trial[]> {
  const trials = plans.map(([start]) => new Trial(subject, start));
  try {
    for (let moved = true; moved;) {
      moved = false;
      for (const [index, trial] of trials.entries()) {
        if (await trial.step(plans[index][1])) moved = true;
      }
    }
  } catch (error) {
    await Promise.allSettled(trials.map((trial) => trial.close()));
    throw error;
  }
  for (const trial of trials) await trial.close();
  return trials;
}
