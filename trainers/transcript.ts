/**
 * What the model sees, as a growing path in a token tree. The memory mode decides where an attempt
 * starts:
 *
 *     both        <start> rules task <attempt> … outcome <reflect> … <end> <attempt> …
 *     history     <start> rules task <attempt> … outcome <attempt> …
 *     reflection  <start> rules task <reflect> … <end> <attempt> …     (a branch after the task)
 *     none        <start> rules task <attempt> …                       (the first attempt's branch)
 */

import type { Line, Outcome, Turn } from "../envs/environment.ts";
import { ATTEMPT, END, REFLECT, START, type WordTokenizer } from "../models/tokenizer.ts";
import { ROOT, type TokenTree } from "../models/tree.ts";
import type { Config } from "./config.ts";

export class Transcript {
  /** The last token so far. */
  node = ROOT;
  /** The nodes that play itself added, in order; not the rules, nor what memory copied. */
  readonly written: number[] = [];
  readonly #reflections: number[] = [];
  #task = "";
  #inAttempt = false;

  constructor(
    readonly tree: TokenTree,
    readonly tokenizer: WordTokenizer,
    private readonly rules: string,
    private readonly memory: Config["memory"],
  ) {}

  get reflects(): boolean {
    return this.memory === "both" || this.memory === "reflection";
  }

  append(tokens: readonly number[]): void {
    for (const token of tokens) this.written.push(this.node = this.tree.child(this.node, token));
  }

  observe(turn: Turn): void {
    if (!this.#inAttempt) this.#beginAttempt(turn.task ?? "");
    this.append(this.tokenizer.encode(turn.observation));
  }

  #beginAttempt(task: string): void {
    const { tree, tokenizer, memory } = this;
    if (this.node === ROOT || memory === "reflection" || memory === "none") {
      const opening = [START, ...tokenizer.encode(this.rules), ...tokenizer.encode(task)];
      this.node = tree.extend(tree.extend(ROOT, opening), this.#reflections);
    } else if (task !== this.#task) this.append(tokenizer.encode(task));
    this.append([ATTEMPT]);
    this.#task = task;
    this.#inAttempt = true;
  }

  /** Adds the turns of a line and the actions that answered them. */
  replay({ turns, actions }: Line): void {
    turns.forEach((turn, index) => {
      this.observe(turn);
      if (index >= actions.length) return;
      this.append(spell(this.tokenizer, turn.actions)[turn.actions.indexOf(actions[index])]);
    });
  }

  conclude(outcome: Outcome): void {
    if (!this.#inAttempt) this.#beginAttempt(this.#task);
    this.append(this.tokenizer.encode(outcome.observation));
    this.#inAttempt = false;
  }

  /** The context in which a reflection is sampled. */
  reflectionPrompt(): number {
    return this.tree.child(this.node, REFLECT);
  }

  remember(reflection: readonly number[]): void {
    const tokens = [REFLECT, ...reflection, END];
    this.append(tokens);
    this.#reflections.push(...tokens);
  }
}

/** The tokens of each action. One that begins another, as "go" does "go north", ends in `<end>`. */
export function spell(tokenizer: WordTokenizer, actions: readonly string[]): (readonly number[])[] {
  const plain = actions.map((action) => tokenizer.encode(action));
  return plain.map((tokens) => {
    const begins = (other: readonly number[]): boolean =>
      other.length > tokens.length && tokens.every((token, at) => token === other[at]);
    return plain.some(begins) ? [...tokens, END] : tokens;
  });
}

/** The distinct tokens, ascending, with which some spellings go on after their first `depth`. */
export function continuations(spellings: readonly (readonly number[])[], depth: number): number[] {
  const tokens = new Set<number>();
  for (const spelling of spellings) if (depth < spelling.length) tokens.add(spelling[depth]);
  return [...tokens].sort((a, b) => a - b);
}
