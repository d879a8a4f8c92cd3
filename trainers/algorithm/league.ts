/**
 * A population that co-evolves with the agent. Snapshots of its adapter join the fixed opponents,
 * and every member is drawn more often the more of its attempts it still wins.
 */

import type { SavedAdapter } from "../../models/hf/builtin.ts";
import { adapterToDevice, type Model } from "../../models/model.ts";
import type { Config } from "../config/schema.ts";
import type { Scored } from "../metrics/statistics.ts";
import type { WeightedOpponent } from "./population.ts";

/** A beaten opponent is still drawn now and then, so that the agent does not forget it. */
const FLOOR = 0.1;
/** How far one attempt moves an opponent's running win rate. */
const SMOOTHING = 0.01;
const FIRST_WIN_RATE = 0.5;

/** What a checkpoint holds of a league. */
export interface LeagueState {
  /** Oldest first. */
  snapshots: Map<string, SavedAdapter>;
  winRates: Map<string, number>;
}

export class League {
  readonly state: LeagueState = { snapshots: new Map(), winRates: new Map() };
  readonly #models = new Map<string, Model>();

  constructor(
    private readonly fixed: readonly WeightedOpponent[],
    private readonly agent: Model,
    private readonly settings: Config["league"],
    saved?: LeagueState,
  ) {
    for (const [name, adapter] of saved?.snapshots ?? []) this.admit(name, adapter);
    for (const [name, rate] of saved?.winRates ?? []) this.state.winRates.set(name, rate);
  }

  /** The opponents to draw from. With the league off, they are the fixed mix. */
  rivals(): readonly WeightedOpponent[] {
    const { every, share } = this.settings;
    if (every === 0) return this.fixed;
    const members: WeightedOpponent[] = [
      ...this.fixed.map((opponent) => ({ ...opponent, weight: opponent.weight * (1 - share) })),
      ...Array.from(
        this.#models,
        ([name, model]) => ({ name, model, weight: share / this.#models.size }),
      ),
    ];
    return members.map((opponent) => ({
      ...opponent,
      weight: opponent.weight * (FLOOR + this.#winRate(opponent.name)),
    }));
  }

  #winRate(name: string): number {
    return this.state.winRates.get(name) ?? FIRST_WIN_RATE;
  }

  record(rollouts: readonly Scored[]): void {
    for (const { opponent, attempts } of rollouts) {
      if (!opponent) continue;
      for (const { outcome } of attempts) {
        const rate = this.#winRate(opponent.name), rivalWon = !outcome.won && !outcome.drawn;
        this.state.winRates.set(opponent.name, rate + SMOOTHING * (Number(rivalWon) - rate));
      }
    }
  }

  isSnapshotDue(iteration: number): boolean {
    return this.settings.every > 0 && iteration % this.settings.every === 0;
  }

  /** Adds a snapshot. In a full league it replaces the one that wins least. */
  admit(name: string, adapter: SavedAdapter): void {
    const { decoder } = this.agent;
    if (this.#models.size >= this.settings.size) {
      const weakest = [...this.#models.keys()].reduce((a, b) =>
        this.#winRate(b) < this.#winRate(a) ? b : a
      );
      this.#models.get(weakest)!.decoder.adapter!.weights[Symbol.dispose]();
      for (const table of [this.#models, this.state.snapshots, this.state.winRates]) {
        table.delete(weakest);
      }
    }
    this.state.snapshots.set(name, adapter);
    const placed = adapterToDevice(decoder.backend, decoder.architecture, adapter);
    this.#models.set(name, { ...this.agent, decoder: decoder.withAdapter(placed) });
  }
}
