/**
 * A pretrained model's transcript, in its own chat template. The rules are the system message, each
 * turn is a user message, and each action or reflection is a reply. A reply is sampled on a branch of
 * its own, so later turns see it as the template words a past reply, without its reasoning.
 */

import type { Outcome, Turn } from "../../envs/environment.ts";
import type { ChatTokenizer } from "../../models/tokenizers/chat.ts";
import type { TokenTree } from "../../models/tree.ts";
import { INSTRUCTIONS, listActions } from "./prompts.ts";
import { Transcript, type TranscriptOptions } from "./transcript.ts";

export class ChatTranscript extends Transcript {
  readonly #reflections: (readonly number[])[] = [];
  /** The lines of the next user message. */
  #pending: string[] = [];
  /** The user message that awaits its reply. */
  #asked = "";
  /** The legal actions as last listed. They are repeated only when they change. */
  #listed = "";
  #isFirstMessage = true;
  #attempt = 0;

  constructor(tree: TokenTree, readonly tokenizer: ChatTokenizer, options: TranscriptOptions) {
    super(tree, options);
  }

  answer(tokens: readonly number[]): void {
    const { tokenizer } = this, { pastReply, nextUser } = tokenizer.segments;
    const reply = tokenizer.ends.includes(tokens.at(-1)!) ? tokens.slice(0, -1) : tokens;
    this.node = this.tree.extend(this.node, [
      ...this.#message(this.#asked, "pastReply"),
      ...tokenizer.encode(pastReply.tail),
      ...reply,
      ...tokenizer.encode(nextUser.head),
      ...nextUser.tokens,
    ]);
    this.#isFirstMessage = false;
  }

  reflectionPrompt(room: number): number {
    return this.#ask([INSTRUCTIONS[this.options.mode].reflect], room);
  }

  remember(reflection: readonly number[]): void {
    const tokens = this.tokenizer.escapeSpecialTokens(reflection);
    this.answer(tokens);
    this.#reflections.push(tokens);
  }

  protected openingFor(task: string): readonly number[] {
    const { tokenizer, options: { rules, mode } } = this, { start, firstUser } = tokenizer.segments;
    const text = [rules, INSTRUCTIONS[mode].act, task].filter(Boolean).join("\n\n").trim();
    return [
      ...tokenizer.encode(start.head),
      ...start.tokens,
      ...tokenizer.encodeBetween(start, text, firstUser),
    ];
  }

  protected recall(): void {
    this.#pending = [];
    this.#listed = "";
    this.#isFirstMessage = true;
    this.#attempt = this.#reflections.length;
    this.#reflections.forEach((tokens, index) => {
      this.#ask([`What did you learn from attempt ${index + 1}?`], tokens.length);
      this.answer(tokens);
    });
  }

  protected announceAttempt(task: string): void {
    if (++this.#attempt > 1) this.#pending.push(`Attempt ${this.#attempt}.`);
    this.#pending.push(task);
  }

  protected turnPrompt(turn: Turn, room: number): number {
    const actions = listActions(turn, this.options.mode), hasChanged = actions !== this.#listed;
    const node = this.#ask(
      [turn.observation, hasChanged ? actions : ""],
      room,
      hasChanged ? "" : actions,
    );
    this.#listed = actions;
    return node;
  }

  protected noteOutcome({ observation }: Outcome): void {
    this.#pending.push(observation);
  }

  /** Adds a user message. `reminder` is appended to it if older history has to be dropped. */
  #ask(lines: readonly string[], room: number, reminder = ""): number {
    const { tokenizer } = this, { newReply, pastReply, nextUser } = tokenizer.segments;
    const join = (parts: readonly string[]): string => parts.filter(Boolean).join("\n").trim();
    const text = join([...this.#pending.splice(0), ...lines]);
    const frame = [newReply, pastReply, nextUser].reduce(
      (sum, { head, tokens, tail }) => sum + tokens.length + tokenizer.encode(head + tail).length,
      room,
    );
    const space = this.spaceBeside(frame), whole = tokenizer.encode(join([text, reminder]));
    const dropped = this.makeRoom(Math.min(whole.length, space) + frame);
    if (dropped) this.#listed = "";
    if (whole.length > space) {
      // A message that would not fit even alone keeps its end, where the actions are.
      this.#asked = tokenizer.decode(whole.slice(-space)).trim();
      if (!dropped) this.truncations++;
    } else this.#asked = dropped ? join([text, reminder]) : text;
    return this.tree.extend(this.node, [
      ...this.#message(this.#asked, "newReply"),
      ...tokenizer.encode(newReply.tail),
    ]);
  }

  #message(text: string, reply: "pastReply" | "newReply"): number[] {
    const { segments } = this.tokenizer;
    const before = this.#isFirstMessage ? segments.firstUser : segments.nextUser;
    return this.tokenizer.encodeBetween(before, text, segments[reply]);
  }
}
