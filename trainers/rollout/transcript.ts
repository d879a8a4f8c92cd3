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
import type { TextTokenizer } from "../../models/tokenizers/word.ts";
import { ROOT, type TokenTree } from "../../models/tree.ts";
import { InputError } from "../../util/errors.ts";
import type { Config } from "../config/schema.ts";

export interface TranscriptOptions extends Pick<Config, "memory" | "mode" | "contextTokens"> {
  rules: string;
}

/** A prompt takes the `room` that its reply needs, and returns the node that the reply follows. */
export abstract class Transcript {
  /** The last token so far. */
  node = ROOT;
  /** How often the context outgrew its limit. */
  truncations = 0;
  /** How many words the model could not read. */
  unknownWords = 0;
  abstract readonly tokenizer: TextTokenizer;
  /** With the current task. It is never dropped. */
  #opening: readonly number[] = [];
  /** The depths at which history can be cut. */
  #marks: number[] = [];
  #task = "";
  #inAttempt = false;

  constructor(readonly tree: TokenTree, protected readonly briefing: TranscriptOptions) {}

  get reflects(): boolean {
    return this.briefing.memory === "both" || this.briefing.memory === "reflection";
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

  /** Adds what later turns see of the reply to the last prompt. */
  abstract answer(tokens: readonly number[]): void;
  abstract reflectionPrompt(room: number): number;
  abstract remember(reflection: readonly number[]): void;

  protected abstract openingFor(task: string): readonly number[];
  /** After a restart, adds the reflections that memory keeps. */
  protected abstract recall(): void;
  /** `task` is empty unless it has changed. */
  protected abstract announceAttempt(task: string): void;
  protected abstract turnPrompt(turn: Turn, room: number): number;
  protected abstract noteOutcome(outcome: Outcome): void;

  #beginAttempt(task: string): void {
    const { memory } = this.briefing, isNew = this.node === ROOT || task !== this.#task;
    const restarts = this.node === ROOT || memory === "reflection" || memory === "none";
    if (isNew) this.#opening = this.openingFor(task);
    if (restarts) {
      this.node = this.tree.extend(ROOT, this.#opening);
      this.#marks = [];
      this.recall();
    }
    this.announceAttempt(isNew && !restarts ? task : "");
    this.#task = task;
    this.#inAttempt = true;
  }

  /** The most tokens that one piece of history may have beside a reply of `room`. */
  protected spaceBeside(room: number): number {
    const { contextTokens } = this.briefing, space = contextTokens - this.#opening.length - room;
    if (space > 0) return space;
    throw new InputError(
      `the rules and the task take ${this.#opening.length} tokens and a reply ${room}, which fills ` +
        `a context of ${contextTokens}: raise contextTokens, or shorten the text or the replies`,
    );
  }

  /** Starts a piece of history of up to `length` tokens. Returns whether older ones were dropped. */
  protected makeRoom(length: number): boolean {
    const { tree, briefing: { contextTokens } } = this, used = tree.depths[this.node] + 1;
    const isFull = used + length > contextTokens;
    if (isFull) {
      // What is kept must be computed again, so dropping half makes that rare.
      const kept = (contextTokens - this.#opening.length - length) / 2;
      const marks = this.#marks.filter((mark) => used - mark <= kept), from = marks[0] ?? used;
      const history = tree.path(this.node).slice(from).map((node) => tree.tokens[node]);
      this.node = tree.extend(tree.extend(ROOT, this.#opening), history);
      this.#marks = marks.map((mark) => mark - from + this.#opening.length);
      this.truncations++;
    }
    this.#marks.push(tree.depths[this.node] + 1);
    return isFull;
  }
}
