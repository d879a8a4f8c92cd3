/** A model as a player: it chooses among legal actions and writes its own reflections. */

import type { Line, Outcome, Turn } from "../envs/environment.ts";
import { uniform } from "../kernels/random.ts";
import type { Choice } from "../models/head.ts";
import type { Decision } from "../models/loss.ts";
import type { Request, Sampler } from "../models/sampler.ts";
import { END } from "../models/tokenizer.ts";
import { continuations, spell, type Transcript } from "./transcript.ts";

/** An action or a reflection, with the sampled tokens that the update trains on. */
export interface Reply {
  text: string;
  decisions: readonly Decision[];
  /** False for a reflection that ran into its length limit. */
  valid: boolean;
  /** How many tokens of free text it has. */
  length: number;
}

export interface Player {
  act(turn: Turn): Reply | Promise<Reply>;
  conclude(outcome: Outcome): void;
  /** Called between attempts. Undefined if the player's memory holds no reflections. */
  reflect(): Reply | undefined | Promise<Reply | undefined>;
}

/** Has a request sampled, together with those of other players. */
export type Ask = (request: Request) => Promise<Decision[]>;

export class ModelPlayer implements Player {
  #counter = 0;

  constructor(
    private readonly transcript: Transcript,
    private readonly ask: Ask,
    /** Keys the player's random draws. */
    private readonly key: number,
    private readonly maxReflectionTokens: number,
  ) {}

  /** Walks the trie of the legal actions' tokens. A forced token costs no decision. */
  async act(turn: Turn, key = this.key): Promise<Reply> {
    const { transcript } = this;
    transcript.observe(turn);
    const spellings = spell(transcript.tokenizer, turn.actions);
    const decisions: Decision[] = [];
    let open = spellings.map((_, index) => index);
    for (let depth = 0; depth < spellings[open[0]].length; depth++) {
      const allowed = continuations(open.map((index) => spellings[index]), depth);
      let [token] = allowed;
      if (allowed.length > 1) {
        const [decision] = await this.ask({
          node: transcript.node,
          allowed,
          key,
          counter: this.#counter++,
        });
        decisions.push(decision);
        token = decision.token;
      }
      transcript.append([token]);
      open = open.filter((index) => spellings[index][depth] === token);
    }
    // Actions that differ only in unknown words look alike to the model, so chance decides.
    const tie = open.length > 1 ? Math.floor(uniform(key, this.#counter++) * open.length) : 0;
    return { text: turn.actions[open[tie]], decisions, valid: true, length: 0 };
  }

  conclude(outcome: Outcome): void {
    this.transcript.conclude(outcome);
  }

  async reflect(): Promise<Reply | undefined> {
    const { transcript, key, maxReflectionTokens: maxTokens } = this;
    if (!transcript.reflects) return undefined;
    const decisions = await this.ask({
      node: transcript.reflectionPrompt(),
      key,
      counter: this.#counter,
      maxTokens,
      stop: [END],
    });
    this.#counter += decisions.length;
    const tokens = decisions.map(({ token }) => token).filter((token) => token !== END);
    transcript.remember(tokens);
    const valid = tokens.length < decisions.length;
    return {
      text: transcript.tokenizer.decode(tokens),
      decisions,
      valid,
      length: decisions.length,
    };
  }

  /** Takes a reflection that it did not write, to test whether its own carry anything. */
  adopt(text: string): Reply {
    const tokens = this.transcript.tokenizer.encode(text);
    this.transcript.remember(tokens);
    return { text, decisions: [], valid: true, length: tokens.length };
  }
}

/** The exact chance that `ModelPlayer.act` takes each action of each line's last turn. */
export async function actionProbabilities(
  sampler: Sampler,
  lines: readonly Line[],
  newTranscript: () => Transcript,
): Promise<number[][]> {
  const choices: Required<Choice>[] = [];
  const routes = lines.map((line) => {
    const transcript = newTranscript();
    transcript.replay(line);
    const spellings = spell(transcript.tokenizer, line.turns.at(-1)!.actions);
    const choiceAt = new Map<number, number>();
    return spellings.map((spelling) => {
      let node = transcript.node, open = spellings;
      const forks: { choice: number; pick: number }[] = [];
      spelling.forEach((token, depth) => {
        if (depth > 0) node = sampler.tree.child(node, spelling[depth - 1]);
        if (!choiceAt.has(node)) {
          choiceAt.set(node, choices.push({ node, allowed: continuations(open, depth) }) - 1);
        }
        const choice = choiceAt.get(node)!;
        forks.push({ choice, pick: choices[choice].allowed.indexOf(token) });
        open = open.filter((other) => other[depth] === token);
      });
      return { forks, ties: open.length };
    });
  });
  const probabilities = await sampler.probabilities(choices);
  return routes.map((actions) =>
    actions.map(({ forks, ties }) =>
      forks.reduce((chance, { choice, pick }) => chance * probabilities[choice][pick], 1 / ties)
    )
  );
}
