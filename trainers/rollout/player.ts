/** A model as a player: it acts in `choose` or `free` mode, and writes its own reflections. */

import type { Outcome, Turn } from "../../envs/environment.ts";
import { isFreeText } from "../../envs/turns.ts";
import { uniform } from "../../kernels/random.ts";
import type { Decision } from "../../models/loss.ts";
import type { Request } from "../../models/sampler.ts";
import { ChatTokenizer } from "../../models/tokenizers/chat.ts";
import type { Message } from "../../models/tokenizers/chat_template.ts";
import { ROOT } from "../../models/tree.ts";
import { InputError } from "../../util/errors.ts";
import type { Config } from "../config/schema.ts";
import { actionTrie, type TrieNode } from "./action_trie.ts";
import { type Fault, keptReflection, readMove, readReflection, type Written } from "./prompts.ts";
import type { Context } from "./transcript.ts";

/** An action or a reflection, with the sampled tokens that the update trains on. */
export interface Reply {
  /** The action, or the reflection. */
  text: string;
  /** The tokens that the model chose, with their log-probabilities. Forced tokens are left out. */
  decisions: readonly Decision[];
  /** False for a reply with no legal action in tags, and a reflection that is cut off or untagged. */
  valid: boolean;
  /** Why it is not valid. */
  fault?: Fault;
  /** How many tokens of free text it has. A move in `choose` mode has none. */
  freeTokens: number;
  /** In `free` mode, the whole reply with its reasoning. */
  written?: string;
  /** What the model saw: a chat, or the built-in model's text. Training leaves it out. */
  prompt?: readonly Message[] | string;
}

export interface Player {
  act(turn: Turn): Reply | Promise<Reply>;
  conclude(outcome: Outcome): void;
  /** Called between attempts. Undefined if the player's memory holds no reflections. */
  reflect(): Reply | undefined | Promise<Reply | undefined>;
}

/** Samples a player's requests, in one batch with those of other players. */
export type Ask = (requests: readonly Request[]) => Promise<Decision[][]>;

export interface DecodingOptions extends Pick<Config, "mode" | "replyTokens"> {
  reflectionTokens: number;
  /** How many branching points of the action trie to sample at once, taken or not. Above 1 where a read is costly. */
  lookahead: number;
}

export class ModelPlayer implements Player {
  #counter = 0;
  /** The last node of the last prompt. */
  #prompt = ROOT;

  constructor(
    readonly transcript: Context,
    private readonly ask: Ask,
    /** Keys the player's random draws. */
    private readonly key: number,
    private readonly options: DecodingOptions,
  ) {}

  /** What the model saw before its last reply. */
  get prompt(): Reply["prompt"] {
    const { messages, tree, tokenizer } = this.transcript;
    return messages ?? tokenizer.decode(tree.path(this.#prompt).map((node) => tree.tokens[node]));
  }

  act(turn: Turn, key = this.key): Promise<Reply> {
    return this.options.mode === "choose" ? this.#choose(turn, key) : this.#actFreely(turn, key);
  }

  /** Constrained decoding: walks the trie of the legal actions' tokens. A forced token costs no decision. */
  async #choose(turn: Turn, key: number): Promise<Reply> {
    if (isFreeText(turn)) {
      throw new InputError(
        'a turn lists no actions, so it needs a pretrained model in mode = "free"',
      );
    }
    const { transcript } = this, { root, longest } = actionTrie(transcript.tokenizer, turn);
    const decisions: Decision[] = [], tokens: number[] = [];
    let node = this.#prompt = transcript.prompt(turn, longest),
      branch = root,
      drawn: Decision[] = [];
    while (branch.allowed.length > 0) {
      let [token] = branch.allowed;
      if (branch.allowed.length > 1) {
        const isHere = (decision: Decision): boolean => decision.node === node;
        if (!drawn.some(isHere)) {
          drawn = (await this.ask(this.#requestsFrom(branch, node, key))).flat();
        }
        decisions.push(drawn.find(isHere)!);
        token = decisions.at(-1)!.token;
        this.#counter++;
      }
      tokens.push(token);
      node = transcript.tree.child(node, token);
      branch = branch.after(token);
    }
    // Actions that differ only in unknown words look alike to the model, so chance decides.
    const { actions } = branch;
    const tie = actions.length > 1 ? Math.floor(uniform(key, this.#counter++) * actions.length) : 0;
    transcript.answer(tokens, actions[tie]);
    return { text: actions[tie], decisions, valid: true, freeTokens: 0 };
  }

  /** Requests for the nearest branching points, each with the random number that it would get if play came to it. */
  #requestsFrom(first: TrieNode, node: number, key: number): Request[] {
    const { tree } = this.transcript, requests: Request[] = [];
    const queue = [{ branch: first, node, counter: this.#counter }];
    for (const { branch, node, counter } of queue) {
      const { allowed } = branch, isChoice = allowed.length > 1;
      if (isChoice && requests.push({ node, allowed, key, counter }) >= this.options.lookahead) {
        break;
      }
      for (const token of allowed) {
        const next = branch.after(token);
        if (next.allowed.length === 0) continue;
        queue.push({ branch: next, node: tree.child(node, token), counter: counter + +isChoice });
      }
    }
    return requests;
  }

  async #actFreely(turn: Turn, key: number): Promise<Reply> {
    const { transcript, options: { replyTokens } } = this;
    const sample = await this.#write(transcript.prompt(turn, replyTokens), replyTokens, key);
    const { text, kept, fault } = readMove(turn, this.#withOpening(sample), "free");
    transcript.answer(transcript.tokenizer.encode(kept).slice(0, replyTokens));
    const { decisions, text: written } = sample;
    return { text, decisions, valid: !fault, fault, freeTokens: decisions.length, written };
  }

  conclude(outcome: Outcome): void {
    this.transcript.conclude(outcome);
  }

  async reflect(): Promise<Reply | undefined> {
    const { transcript, options: { mode, reflectionTokens } } = this;
    if (!transcript.reflects) return undefined;
    const prompt = transcript.reflectionPrompt(reflectionTokens);
    const sample = await this.#write(prompt, reflectionTokens, this.key), { decisions } = sample;
    const isFree = mode === "free";
    const { text, fault } = readReflection(isFree ? this.#withOpening(sample) : sample, mode);
    if (isFree) this.#rememberText(text);
    else transcript.remember(sample.tokens);
    const reply = { text, decisions, valid: !fault, fault, freeTokens: decisions.length };
    return isFree ? { ...reply, written: sample.text } : reply;
  }

  /** Takes a reflection that it did not write, to test whether its own carry anything. */
  adopt(text: string): Reply {
    this.#prompt = this.transcript.reflectionPrompt(this.options.reflectionTokens);
    return { text, decisions: [], valid: true, freeTokens: this.#rememberText(text) };
  }

  #rememberText(text: string): number {
    const { transcript, options: { mode, reflectionTokens } } = this;
    const tokens = transcript.tokenizer.encode(keptReflection(text, mode)).slice(
      0,
      reflectionTokens,
    );
    transcript.remember(tokens);
    return tokens.length;
  }

  /** Puts back the `<think>` with which some templates start a reply, so that it is read as thinking. */
  #withOpening({ text, isCutOff }: Written): Written {
    const { tokenizer } = this.transcript;
    const isThinking = tokenizer instanceof ChatTokenizer && tokenizer.opensThinking;
    return { text: isThinking ? `<think>${text}` : text, isCutOff };
  }

  /** Samples free text. `tokens` and `text` leave out the token that ended it. */
  async #write(
    node: number,
    maxTokens: number,
    key: number,
  ): Promise<Written & { decisions: Decision[]; tokens: number[] }> {
    const { tokenizer } = this.transcript, stop = tokenizer.ends;
    this.#prompt = node;
    const [decisions] = await this.ask([{ node, key, counter: this.#counter, maxTokens, stop }]);
    this.#counter += decisions.length;
    const tokens = decisions.map(({ token }) => token).filter((token) => !stop.includes(token));
    const isCutOff = tokens.length === decisions.length;
    return { decisions, tokens, text: tokenizer.decode(tokens), isCutOff };
  }
}
