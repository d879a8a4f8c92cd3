/**
 * A population that co-evolves with the agent. Snapshots of its adapter join the fixed opponents,
 * and every member is drawn more often the more of its attempts it still wins.
 */

import type { Parameters, Tensors } from "../../models/parameters.ts";
import type { Config } from "../config/schema.ts";
import type { Scored } from "../metrics/statistics.ts";
import type { OpponentWeight } from "./population.ts";

/** A beaten opponent is still drawn now and then, so that the agent does not forget it. */
const FLOOR = 0.1;
/** How far one attempt moves an opponent's running win rate. */
const SMOOTHING = 0.01;
const FIRST_WIN_RATE = 0.5;

/** What a checkpoint holds of a league. */
export interface LeagueState {
  /** The snapshots' adapters, oldest first. */
  snapshots: Map<string, Tensors>;
  winRates: Map<string, number>;
}

export class League {
  constructor(
    private readonly fixed: readonly OpponentWeight[],
    private readonly settings: Config["league"],
    readonly state: LeagueState = { snapshots: new Map(), winRates: new Map() },
  ) {}

  /** The opponents to draw from. With the league off, they are the fixed mix. */
  opponents(): readonly OpponentWeight[] {
    const { every, share } = this.settings, { snapshots } = this.state;
    if (every === 0) return this.fixed;
    return [
      ...this.fixed.map(({ name, weight }) => ({ name, weight: weight * (1 - share) })),
      ...snapshots.keys().map((name) => ({ name, weight: share / snapshots.size })),
    ].map(({ name, weight }) => ({ name, weight: weight * (FLOOR + this.#winRate(name)) }));
  }

  /** Updates each opponent's running win rate. */
  recordResults(rollouts: readonly Scored[]): void {
    for (const { opponent, attempts } of rollouts) {
      if (!opponent) continue;
      for (const { outcome } of attempts) {
        const rate = this.#winRate(opponent), opponentWon = !outcome.won && !outcome.drawn;
        this.state.winRates.set(opponent, rate + SMOOTHING * (Number(opponentWon) - rate));
      }
    }
  }

  async snapshotIfDue(iteration: number, weights: Parameters): Promise<void> {
    const { every } = this.settings;
    if (every > 0 && iteration % every === 0) {
      this.admit(`snapshot:${iteration}`, await weights.read());
    }
  }

  /** Adds a snapshot. In a full league it replaces the one that wins least. */
  admit(name: string, adapter: Tensors): void {
    const { snapshots, winRates } = this.state;
    if (snapshots.size >= this.settings.size) {
      const weakest = snapshots.keys().reduce((a, b) =>
        this.#winRate(b) < this.#winRate(a) ? b : a
      );
      snapshots.delete(weakest);
      winRates.delete(weakest);
    }
    snapshots.set(name, adapter);
  }

  #winRate(name: string): number {
    return this.state.winRates.get(name) ?? FIRST_WIN_RATE;
  }
}
