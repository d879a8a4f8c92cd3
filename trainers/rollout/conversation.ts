/**
 * What a chat model sees, as messages. The rules and the task are the system message, each turn is a
 * user message, and each action or reflection is a reply. The memory modes are those of transcript.ts.
 */

import type { Outcome, Turn } from "../../envs/environment.ts";
import type { Message } from "../../models/tokenizers/chat_template.ts";
import { InputError } from "../../util/errors.ts";
import { announceAttempt, askToRecall, INSTRUCTIONS, listActions, openingText } from "./prompts.ts";
import type { TranscriptOptions } from "./transcript.ts";

/** Counts the tokens of a chat that awaits a reply. */
export type TokenCounter = (messages: readonly Message[]) => number;

/** Each method that asks for a reply takes `room`, the most tokens in it, and returns the whole chat. */
export class Conversation {
  /** How often the context outgrew its limit. */
  truncations = 0;
  /** A chat model can read any word. */
  readonly unknownWords = 0;
  /** The system message, and then the user's and the model's in turn. */
  #messages: readonly Message[] = [];
  /** The lines of the next user message. */
  #pending: string[] = [];
  /** The legal actions as last listed. They are repeated only when they change. */
  #listed = "";
  #task = "";
  #attempt = 0;
  #inAttempt = false;
  readonly #reflections: string[] = [];

  constructor(private readonly options: TranscriptOptions, private readonly count: TokenCounter) {}

  get reflects(): boolean {
    return this.options.memory === "both" || this.options.memory === "reflection";
  }

  prompt(turn: Turn, room: number): readonly Message[] {
    if (!this.#inAttempt) this.#beginAttempt(turn.task ?? "");
    const actions = listActions(turn, this.options.mode), isListed = actions === this.#listed;
    this.#pending.push(turn.observation, isListed ? "" : actions);
    this.#ask(room, isListed ? actions : "");
    this.#listed = actions;
    return this.#messages;
  }

  /** Adds what later turns see of the reply to the last prompt. */
  answer(text: string): void {
    this.#add("assistant", text);
  }

  conclude({ observation }: Outcome): void {
    if (!this.#inAttempt) this.#beginAttempt(this.#task);
    this.#pending.push(observation);
    this.#inAttempt = false;
  }

  reflectionPrompt(room: number): readonly Message[] {
    this.#pending.push(INSTRUCTIONS[this.options.mode].reflect);
    this.#ask(room);
    return this.#messages;
  }

  remember(reflection: string): void {
    this.answer(reflection);
    this.#reflections.push(reflection);
  }

  #beginAttempt(task: string): void {
    const { memory } = this.options, isNewTask = task !== this.#task;
    const restarts = this.#messages.length === 0 || memory === "reflection" || memory === "none";
    this.#task = task;
    this.#inAttempt = true;
    if (restarts) this.#restart();
    if (++this.#attempt > 1) this.#pending.push(announceAttempt(this.#attempt));
    if (isNewTask && !restarts) this.#pending.push(task);
  }

  /** Starts again from the system message and the reflections. */
  #restart(): void {
    this.#messages = [this.#opening()];
    this.#pending = [];
    this.#listed = "";
    this.#attempt = this.#reflections.length;
    this.#reflections.forEach((reflection, index) => {
      this.#add("user", askToRecall(index + 1));
      this.#add("assistant", reflection);
    });
  }

  #opening(): Message {
    return { role: "system", content: openingText(this.options, this.#task) };
  }

  /** Texts are trimmed, as many templates would do. The list is replaced, so that a prompt stays as it was. */
  #add(role: Message["role"], text: string): void {
    this.#messages = [...this.#messages, { role, content: text.trim() }];
  }

  /** Sends the pending lines. `reminder` is appended to them if older history has to be dropped. */
  #ask(room: number, reminder = ""): void {
    const text = this.#pending.splice(0).filter(Boolean).join("\n");
    const history = this.#messages.slice(1), limit = this.options.contextTokens - room;
    this.#add("user", text);
    if (this.count(this.#messages) <= limit) return;

    this.truncations++;
    this.#listed = "";
    const opening = this.#opening(), last = this.#fitAlone(`${text}\n${reminder}`, room);
    // What is kept must be computed again, so dropping half makes that rare.
    const target = (limit + this.count([opening, last])) / 2;
    do {
      this.#messages = [opening, ...history, last];
    } while (this.count(this.#messages) > target && history.splice(0, 2).length > 0);
  }

  /** Makes a user message that fits with no history. A longer one keeps its end, where the actions are. */
  #fitAlone(text: string, room: number): Message {
    const { contextTokens } = this.options, opening = this.#opening();
    const fixed = this.count([opening, { role: "user", content: "" }]);
    const space = contextTokens - room - fixed;
    if (space <= 0) {
      throw new InputError(
        `the rules and the task take ${fixed} tokens and a reply ${room}, which fills a context of ` +
          `${contextTokens}: raise contextTokens, or shorten the text or the replies`,
      );
    }
    for (;;) {
      const message: Message = { role: "user", content: text.toWellFormed().trim() };
      const length = this.count([opening, message]) - fixed;
      if (length <= space) return message;
      text = text.slice(Math.ceil(text.length * (1 - space / length)));
    }
  }
}
