/**
 * What a model sees, as a growing path in a token tree: an opening with the rules and the task, then
 * history. The memory mode decides what an attempt starts from:
 *
 *     both        opening, attempt, reflection, attempt …
 *     history     opening, attempt, attempt …
 *     reflection  opening, reflection, attempt …     (a branch after the opening)
 *     none        opening, attempt                   (the first attempt's branch)
 */

import type { Outcome, Turn } from "../../envs/environment.ts";
import type { Message } from "../../models/tokenizers/chat_template.ts";
import type { TextTokenizer } from "../../models/tokenizers/word.ts";
import { ROOT, type TokenTree } from "../../models/tree.ts";
import { InputError } from "../../util/errors.ts";
import type { Config } from "../config/schema.ts";

export interface TranscriptOptions extends Pick<Config, "memory" | "mode" | "contextTokens"> {
  rules: string;
}

/**
 * One player's context. Each method that adds a prompt takes `room`, the most tokens in the reply,
 * and returns the node that the reply follows.
 */
export abstract class Transcript {
  /** The last token so far. */
  node = ROOT;
  /** How often the context outgrew its limit. */
  truncations = 0;
  /** How many words the model had no token for. */
  unknownWords = 0;
  abstract readonly tokenizer: TextTokenizer;
  /** The tokens of the rules and the current task, which are never dropped. */
  #opening: readonly number[] = [];
  /** The depths at which history can be cut. */
  #cutPoints: number[] = [];
  #task = "";
  #inAttempt = false;

  constructor(readonly tree: TokenTree, protected readonly options: TranscriptOptions) {}

  get reflects(): boolean {
    return this.options.memory === "both" || this.options.memory === "reflection";
  }

  prompt(turn: Turn, room: number): number {
    if (!this.#inAttempt) this.#beginAttempt(turn.task ?? "");
    return this.turnPrompt(turn, room);
  }

  conclude(outcome: Outcome): void {
    if (!this.#inAttempt) this.#beginAttempt(this.#task);
    this.noteOutcome(outcome);
    this.#inAttempt = false;
  }

  /** Adds what later turns see of the reply to the last prompt, and in `choose` mode the action. */
  abstract answer(tokens: readonly number[], action?: string): void;
  abstract reflectionPrompt(room: number): number;
  abstract remember(reflection: readonly number[]): void;

  protected abstract openingFor(task: string): readonly number[];
  /** Adds the earlier reflections, after the context has started again from the opening. */
  protected abstract recall(): void;
  /** Marks the start of an attempt. `task` is empty unless it has changed. */
  protected abstract announceAttempt(task: string): void;
  protected abstract turnPrompt(turn: Turn, room: number): number;
  protected abstract noteOutcome(outcome: Outcome): void;

  #beginAttempt(task: string): void {
    const { memory } = this.options, isNew = this.node === ROOT || task !== this.#task;
    const restarts = this.node === ROOT || memory === "reflection" || memory === "none";
    if (isNew) this.#opening = this.openingFor(task);
    if (restarts) {
      this.node = this.tree.extend(ROOT, this.#opening);
      this.#cutPoints = [];
      this.recall();
    }
    this.announceAttempt(isNew && !restarts ? task : "");
    this.#task = task;
    this.#inAttempt = true;
  }

  /** Computes how many tokens one piece of history may have beside a reply of `room` tokens. */
  protected spaceBeside(room: number): number {
    const { contextTokens } = this.options, space = contextTokens - this.#opening.length - room;
    if (space > 0) return space;
    throw new InputError(
      `the rules and the task take ${this.#opening.length} tokens and a reply ${room}, which fills ` +
        `a context of ${contextTokens}: raise contextTokens, or shorten the text or the replies`,
    );
  }

  /** Starts a piece of history of up to `length` tokens. Returns whether older ones were dropped. */
  protected makeRoom(length: number): boolean {
    const { tree, options: { contextTokens } } = this, used = tree.depths[this.node] + 1;
    const isFull = used + length > contextTokens;
    if (isFull) {
      // What is kept must be computed again, so dropping half makes that rare.
      const kept = (contextTokens - this.#opening.length - length) / 2;
      const cutPoints = this.#cutPoints.filter((depth) => used - depth <= kept),
        from = cutPoints[0] ?? used;
      const history = tree.path(this.node).slice(from).map((node) => tree.tokens[node]);
      this.node = tree.extend(tree.extend(ROOT, this.#opening), history);
      this.#cutPoints = cutPoints.map((depth) => depth - from + this.#opening.length);
      this.truncations++;
    }
    this.#cutPoints.push(tree.depths[this.node] + 1);
    return isFull;
  }
}

/** What a player needs of a transcript. A chat model's has the same methods, but keeps messages. */
export type Context = Omit<Transcript, "node"> & {
  /** The last prompt, for a chat model. */
  readonly messages?: readonly Message[];
};
