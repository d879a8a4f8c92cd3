/**
 * The built-in model's transcript:
 *
 *     <start> rules task <attempt> observation action … outcome <reflect> reflection <end> <attempt> …
 *
 * An action is decoded on a branch of its own. It enters the history together with the observation
 * that follows it, as one passage, so that a token may span both.
 */

import type { Outcome, Turn } from "../../envs/environment.ts";
import { encodePassage } from "../../models/tokenizers/phrases.ts";
import { ATTEMPT, END, REFLECT, START, type WordTokenizer } from "../../models/tokenizers/word.ts";
import type { TokenTree } from "../../models/tree.ts";
import { Transcript, type TranscriptOptions } from "./transcript.ts";

export class WordTranscript extends Transcript {
  /** The nodes of observations, actions and new reflections, in order. The opening is left out. */
  readonly written: number[] = [];
  readonly #reflections: (readonly number[])[] = [];
  /** The action whose result is still to come. */
  #action = "";
  #observation = "";

  constructor(tree: TokenTree, readonly tokenizer: WordTokenizer, options: TranscriptOptions) {
    super(tree, options);
  }

  answer(tokens: readonly number[], action = ""): void {
    // A model of format 1 was trained on the very tokens that it decoded.
    if (this.tokenizer.model.type === "WordLevel") this.#write(tokens);
    else this.#action = action;
  }

  reflectionPrompt(room: number): number {
    this.#add([], room + 2);
    return this.tree.child(this.node, REFLECT);
  }

  remember(reflection: readonly number[]): void {
    const tokens = [REFLECT, ...reflection, END];
    this.#write(tokens);
    this.#reflections.push(tokens);
  }

  protected openingFor(task: string): readonly number[] {
    return [START, ...this.#encode(this.options.rules), ...this.#encode(task)];
  }

  protected recall(): void {
    for (const tokens of this.#reflections) {
      this.makeRoom(tokens.length);
      this.node = this.tree.extend(this.node, tokens);
    }
  }

  protected announceAttempt(task: string): void {
    this.#add([...this.#encode(task), ATTEMPT], 0);
  }

  protected turnPrompt({ observation }: Turn, room: number): number {
    this.#add(this.#encodePassage(observation), room);
    return this.node;
  }

  protected noteOutcome({ observation }: Outcome): void {
    this.#add(this.#encodePassage(observation), 0);
  }

  #encodePassage(observation: string): readonly number[] {
    const tokens = encodePassage(this.tokenizer, this.#observation, this.#action, observation);
    this.unknownWords += this.tokenizer.countUnknownWords(tokens);
    this.#observation = observation;
    this.#action = "";
    return tokens;
  }

  #write(tokens: readonly number[]): void {
    for (const token of tokens) this.written.push(this.node = this.tree.child(this.node, token));
  }

  #encode(text: string): readonly number[] {
    const tokens = this.tokenizer.encode(text);
    this.unknownWords += this.tokenizer.countUnknownWords(tokens);
    return tokens;
  }

  /** Appends tokens. If they would not fit even with no history, only their end is kept. */
  #add(tokens: readonly number[], room: number): void {
    const space = this.spaceBeside(room), isCut = tokens.length > space;
    if (!this.makeRoom(Math.min(tokens.length, space) + room) && isCut) this.truncations++;
    this.#write(isCut ? tokens.slice(-space) : tokens);
  }
}
