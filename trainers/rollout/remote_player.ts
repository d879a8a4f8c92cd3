/** A model on a server as a player. It gets the very messages that a local model would. */

import { Buffer } from "node:buffer";
import type { Outcome, Turn } from "../../envs/environment.ts";
import { hash } from "../../kernels/random.ts";
import type { Sampling } from "../../models/sampler.ts";
import type { Message } from "../../models/tokenizers/chat_template.ts";
import { Conversation, type TokenCounter } from "./conversation.ts";
import type { PlayerOptions } from "./create_player.ts";
import type { Player, Reply } from "./player.ts";
import { keptReflection, type Reading, readMove, readReflection, type Written } from "./prompts.ts";

/** A request for one reply. */
export interface Completion {
  messages: readonly Message[];
  maxTokens: number;
  sampling: Sampling;
  seed: number;
  /** In `choose` mode, the turn to whose actions the reply is held. */
  turn?: Turn;
}

export interface RemoteModel {
  /** The most requests to have open at once. */
  readonly concurrency: number;
  complete(request: Completion): Promise<Written & { tokens: number }>;
}

/** A server's tokenizer is unknown. English takes about four bytes a token, so this errs on the safe side. */
const estimateTokens: TokenCounter = (messages) =>
  messages.reduce((sum, { content }) => sum + 4 + Math.ceil(Buffer.byteLength(content) / 3), 0);

export class RemotePlayer implements Player {
  /** What the model saw before its last reply. */
  prompt: readonly Message[] = [];
  readonly transcript: Conversation;
  #counter = 0;

  constructor(
    private readonly model: RemoteModel,
    /** Keys the seeds of its requests. */
    private readonly key: number,
    private readonly options: PlayerOptions & { rules: string; sampling: Sampling },
  ) {
    this.transcript = new Conversation(options, estimateTokens);
  }

  async act(turn: Turn): Promise<Reply> {
    const { mode, replyTokens } = this.options;
    this.prompt = this.transcript.prompt(turn, replyTokens);
    const { kept, reply } = await this.#write(
      { maxTokens: replyTokens, turn: mode === "choose" ? turn : undefined },
      (written) => readMove(turn, written, mode),
    );
    this.transcript.answer(kept);
    return reply;
  }

  conclude(outcome: Outcome): void {
    this.transcript.conclude(outcome);
  }

  async reflect(): Promise<Reply | undefined> {
    if (!this.transcript.reflects) return undefined;
    const { mode, reflection: { maxTokens } } = this.options;
    this.prompt = this.transcript.reflectionPrompt(maxTokens);
    const { kept, reply } = await this.#write({ maxTokens }, (text) => readReflection(text, mode));
    this.transcript.remember(kept);
    return reply;
  }

  /** Takes a reflection that it did not write, to test whether its own carry anything. */
  adopt(text: string): Reply {
    this.prompt = this.transcript.reflectionPrompt(this.options.reflection.maxTokens);
    this.transcript.remember(keptReflection(text, this.options.mode));
    return { text, decisions: [], valid: true, freeTokens: 0 };
  }

  async #write(
    request: Pick<Completion, "maxTokens" | "turn">,
    read: (written: Written) => Reading,
  ): Promise<{ kept: string; reply: Reply }> {
    // Some servers take only a signed 32-bit seed.
    const { sampling } = this.options, seed = hash(this.key, this.#counter++) >>> 1;
    const answer = await this.model.complete({ ...request, messages: this.prompt, sampling, seed });
    const { text, kept, fault } = read(answer), { text: written, tokens: freeTokens } = answer;
    return { kept, reply: { text, decisions: [], valid: !fault, fault, freeTokens, written } };
  }
}
