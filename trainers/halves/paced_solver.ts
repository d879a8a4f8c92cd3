/**
 * A ceiling needs no weights, so it can be solved in a half's waits. Its solver is held at each
 * question to an opponent. They are answered in order, which changes no draw of our own solvers.
 */

import type { Ceiling, Environment, Opponent } from "../../envs/environment.ts";
import { ceilingOf, type Meeting } from "../solvers.ts";

export class PacedSolver {
  #result?: Promise<Ceiling | null>;
  #isPaced = true;
  /** Each lets one question through. */
  readonly #held: (() => void)[] = [];
  /** Called when the solver asks again, or ends. */
  #onPause?: () => void;

  /** Nothing is computed until `step` or `finish`. */
  constructor(private readonly env: Environment, private readonly meeting: Meeting) {}

  /** Answers one question. Returns whether there was work left. A failure is kept for `finish`. */
  async step(): Promise<boolean> {
    if (this.#held.length === 0 && this.#isPaced) {
      await new Promise<void>((resolve) => {
        this.#onPause = resolve;
        this.#start();
      });
    }
    this.#held.shift()?.();
    return this.#isPaced;
  }

  finish(): Promise<Ceiling | null> {
    this.#release();
    return this.#start();
  }

  #start(): Promise<Ceiling | null> {
    if (this.#result) return this.#result;
    const rivals = this.meeting.rivals.map((rival) =>
      "script" in rival && this.#isPaced ? { ...rival, script: this.#paced(rival.script) } : rival
    );
    this.#result = ceilingOf(this.env, { ...this.meeting, rivals });
    this.#result.catch(() => {}).then(() => this.#release());
    return this.#result;
  }

  #release(): void {
    this.#isPaced = false;
    for (const letThrough of this.#held.splice(0)) letThrough();
    this.#onPause?.();
  }

  /** It keeps the opponent's properties, which solvers read. */
  #paced(opponent: Opponent): Opponent {
    const paced: Opponent = async (turn, random) => {
      if (this.#isPaced) {
        await new Promise<void>((resolve) => {
          this.#held.push(resolve);
          this.#onPause?.();
        });
      }
      return opponent(turn, random);
    };
    return Object.assign(paced, opponent);
  }
}
