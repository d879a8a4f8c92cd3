/**
 * A pretrained model's transcript: a conversation, in the model's own chat template. Each prompt is
 * the whole chat encoded anew, and the tree shares whatever it has in common with earlier ones. So
 * later turns see a reply as the template words a past one, and without its reasoning.
 */

import type { Outcome, Turn } from "../../envs/environment.ts";
import type { ChatTokenizer } from "../../models/tokenizers/chat.ts";
import { type Message, withoutSystemRole } from "../../models/tokenizers/chat_template.ts";
import { ROOT, type TokenTree } from "../../models/tree.ts";
import { Conversation } from "./conversation.ts";
import type { Context, TranscriptOptions } from "./transcript.ts";

export class ChatTranscript implements Context {
  readonly unknownWords = 0;
  readonly #conversation: Conversation;
  /** The chat that was encoded last. */
  #encoded = { messages: [] as readonly Message[], ids: [] as number[] };
  /** The nodes of the last prompt. */
  readonly #path: number[] = [];

  constructor(
    readonly tree: TokenTree,
    readonly tokenizer: ChatTokenizer,
    options: TranscriptOptions,
  ) {
    this.#conversation = new Conversation(options, (messages) => this.#encode(messages).length);
  }

  get reflects(): boolean {
    return this.#conversation.reflects;
  }

  get truncations(): number {
    return this.#conversation.truncations;
  }

  /** The last prompt, as the messages from which the template makes it. */
  get messages(): readonly Message[] {
    const { messages } = this.#encoded;
    return this.tokenizer.template.hasSystemRole ? messages : withoutSystemRole(messages);
  }

  prompt(turn: Turn, room: number): number {
    return this.#place(this.#conversation.prompt(turn, room));
  }

  answer(tokens: readonly number[]): void {
    const isEnded = this.tokenizer.ends.includes(tokens.at(-1)!);
    this.#conversation.answer(this.tokenizer.decode(isEnded ? tokens.slice(0, -1) : tokens));
  }

  conclude(outcome: Outcome): void {
    this.#conversation.conclude(outcome);
  }

  reflectionPrompt(room: number): number {
    return this.#place(this.#conversation.reflectionPrompt(room));
  }

  remember(reflection: readonly number[]): void {
    this.#conversation.remember(this.tokenizer.decode(reflection));
  }

  #encode(messages: readonly Message[]): number[] {
    if (messages !== this.#encoded.messages) {
      this.#encoded = { messages, ids: this.tokenizer.encodeChat(messages) };
    }
    return this.#encoded.ids;
  }

  /** Puts a chat in the tree, and returns its last node. */
  #place(messages: readonly Message[]): number {
    const { tree } = this, ids = this.#encode(messages), path = this.#path;
    const firstChange = path.findIndex((node, depth) => tree.tokens[node] !== ids[depth]);
    if (firstChange >= 0) path.length = firstChange;
    for (const id of ids.slice(path.length)) path.push(tree.child(path.at(-1) ?? ROOT, id));
    return path.at(-1)!;
  }
}
