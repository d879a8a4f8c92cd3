/** A sample of an environment's text, from which the built-in model's tokenizer is learned. */

import type { Environment, Line, Outcome } from "../../envs/environment.ts";
import { rulesText } from "../../envs/registry.ts";
import { learnClauses } from "../../models/tokenizers/clauses.ts";
import {
  lastSentence,
  learnPhrases,
  learnWords,
  MAX_OBSERVATION_LETTERS,
  type Passage,
} from "../../models/tokenizers/phrases.ts";
import type { WordTokenizer } from "../../models/tokenizers/word.ts";
import { keyFor } from "../algorithm/keys.ts";
import type { Config } from "../config/schema.ts";
import { type Attempt, toLineWithOutcome } from "../rollout/attempts.ts";
import { inLockstep } from "../rollout/lockstep.ts";
import { playAtRandom } from "../rollout/random_play.ts";

/** The most distinct text that is kept, from which a tokenizer takes a few seconds. */
const MAX_LETTERS = 2 ** 22;
/** Rollouts that are played together. */
const BATCH = 32;

const LEARNERS = { phrases: learnPhrases, clauses: learnClauses, words: learnWords };

export class TextSample {
  #moves = 0;
  #rollouts = 0;
  /** The length of all its texts. */
  #letters = 0;
  readonly #passages = new Map<string, Passage>();
  readonly #listed = new Set<string>();

  constructor(private readonly env: Environment, private readonly config: Config) {
    for (const text of env.vocabulary?.() ?? []) this.#list(text);
  }

  /** Adds random play until the sample has about `moves` moves. */
  async play(
    moves: number,
    { signal, onRollout }: { signal?: AbortSignal; onRollout?: (attempts: Attempt[]) => void },
  ): Promise<void> {
    const { env, config } = this;
    const play = (index: number): Promise<Attempt[]> =>
      playAtRandom(env, { ...config, signal }, keyFor(config.seed, "vocabulary", index));
    for (let first = 0; this.#moves < moves && this.#letters < MAX_LETTERS; first += BATCH) {
      for (const attempts of await inLockstep(BATCH, (n) => play(first + n), env.concurrency)) {
        const lines = attempts.map(toLineWithOutcome);
        this.add(lines);
        for (const line of lines) this.#list(env.recap?.(line, line.outcome) ?? "");
        onRollout?.(attempts);
      }
    }
  }

  /** Adds a rollout. A passage counts once, however many of its attempts repeat it. */
  add(lines: readonly (Line & { outcome?: Outcome })[]): void {
    const met = new Set<Passage>();
    this.#rollouts++;
    for (const { turns, actions, outcome } of lines) {
      this.#moves += Math.max(1, turns.length);
      met.add(this.#passage("", "", turns[0]?.task ?? ""));
      [...turns, outcome].forEach((step, index) => {
        const question = lastSentence(turns[index - 1]?.observation ?? "");
        met.add(this.#passage(question, actions[index - 1] ?? "", step?.observation ?? ""));
      });
      for (const { actions, open } of turns) {
        for (const action of actions) this.#list(action);
        for (const text of open ? [open.prefix, open.suffix, ...open.words] : []) this.#list(text);
      }
    }
    for (const passage of met) passage.count++;
  }

  learnTokenizer(): WordTokenizer {
    const learn = LEARNERS[this.config.builtin.tokenizer];
    const passages = [...this.#passages.values()], constants = [rulesText(this.env)];
    const counts = { moves: this.#moves, rollouts: this.#rollouts };
    return learn({ passages, ...counts, listed: this.#listed, constants });
  }

  #list(text: string): void {
    if (this.#listed.has(text)) return;
    this.#listed.add(text);
    this.#letters += text.length;
  }

  #passage(question: string, action: string, text: string): Passage {
    const observation = text.slice(-MAX_OBSERVATION_LETTERS);
    const key = `${question}\0${action}\0${observation}`;
    if (!this.#passages.has(key)) {
      this.#passages.set(key, { question, action, observation, count: 0 });
      this.#letters += key.length;
    }
    return this.#passages.get(key)!;
  }
}
