/** Writes play that has already happened into a transcript, as `choose` mode would have. */

import type { Line, Outcome, Turn } from "../../envs/environment.ts";
import { isFreeText } from "../../envs/turns.ts";
import type { Choice } from "../../models/decoder/head.ts";
import type { Decision } from "../../models/loss.ts";
import type { Sampler } from "../../models/sampler.ts";
import { InputError } from "../../util/errors.ts";
import { actionTrie, routeTo } from "./action_trie.ts";
import { type Attempt, toLine } from "./attempts.ts";
import type { Context } from "./transcript.ts";

/** The decisions that lead from a prompt to an action, and how many actions they cannot tell apart. */
function decisionsFor(
  transcript: Context,
  node: number,
  turn: Turn,
  action: string,
): { decisions: Decision[]; tokens: readonly number[]; ties: number } {
  const { tokenizer, tree } = transcript;
  if (isFreeText(turn)) {
    const tokens = tokenizer.encode(action);
    return { decisions: freeText(transcript, node, tokens), tokens, ties: 1 };
  }
  const route = routeTo(tokenizer, turn, action);
  if (!route) throw new InputError(`${JSON.stringify(action)} is not one of the legal actions`);
  const decisions: Decision[] = [];
  for (const { token, allowed } of route.steps) {
    if (allowed.length > 1) decisions.push({ node, allowed, token, logProb: 0 });
    node = tree.child(node, token);
  }
  return { decisions, tokens: route.steps.map(({ token }) => token), ties: route.ties };
}

function promptFor(transcript: Context, turn: Turn): number {
  return transcript.prompt(turn, actionTrie(transcript.tokenizer, turn).longest);
}

/** For each move, other actions whose decisions are wanted. */
type Labels = readonly (readonly { action: string }[])[];

/** The decisions in the actions of a line. */
export interface LineDecisions {
  moves: Decision[][];
  /** By move and label, those of the actions that were not taken. */
  labels: Decision[][][];
}

/** Adds the answered turns of a line. Each move's `labels` branch off where its action starts. */
export function replay(
  transcript: Context,
  { turns, actions }: Line,
  labels: Labels = [],
): LineDecisions {
  const result: LineDecisions = { moves: [], labels: [] };
  actions.forEach((action, index) => {
    const turn = turns[index], prompt = promptFor(transcript, turn);
    const { decisions, tokens } = decisionsFor(transcript, prompt, turn, action);
    result.moves.push(decisions);
    result.labels.push(
      labels[index]?.map((label) =>
        decisionsFor(transcript, prompt, turn, label.action).decisions
      ) ?? [],
    );
    transcript.answer(tokens, action);
  });
  return result;
}

/** A reflection, and the limit within which it was written. */
interface Recap {
  tokens: readonly number[];
  maxTokens: number;
}

/** Adds a finished attempt, and after it `reflection` if the memory mode has reflections. */
export function replayAttempt(
  transcript: Context,
  attempt: Attempt & { labels?: Labels },
  reflection: Recap | undefined,
): LineDecisions & { reflection: Decision[] } {
  const line = replay(transcript, toLine(attempt), attempt.labels);
  return { ...line, reflection: concludeAttempt(transcript, attempt.outcome, reflection) };
}

/** Adds an attempt's outcome. Returns the decisions of `reflection`, if the memory mode adds it. */
export function concludeAttempt(
  transcript: Context,
  outcome: Outcome,
  reflection: Recap | undefined,
): Decision[] {
  transcript.conclude(outcome);
  if (!reflection || !transcript.reflects) return [];
  const prompt = transcript.reflectionPrompt(reflection.maxTokens);
  transcript.remember(reflection.tokens);
  return freeText(transcript, prompt, reflection.tokens);
}

/** The decisions of a model that writes these tokens after `prompt`, and then ends its reply. */
export function freeText(
  { tree, tokenizer }: Context,
  prompt: number,
  tokens: readonly number[],
): Decision[] {
  let next = prompt;
  return [...tokens, tokenizer.ends[0]].map((token) => {
    const node = next;
    next = tree.child(node, token);
    return { node, token, logProb: 0 };
  });
}

/** The exact chance that a player in `choose` mode takes each action of each line's last turn. */
export async function actionProbabilities(
  sampler: Sampler,
  lines: readonly Line[],
  newTranscript: () => Context,
): Promise<number[][]> {
  const choices: Required<Choice>[] = [];
  const routes = lines.map((line) => {
    const transcript = newTranscript(), turn = line.turns.at(-1)!;
    replay(transcript, line);
    const prompt = promptFor(transcript, turn), choiceAt = new Map<number, number>();
    return turn.actions.map((action) => {
      const { decisions, ties } = decisionsFor(transcript, prompt, turn, action);
      const steps = decisions.map(({ node, allowed = [], token }) => {
        if (!choiceAt.has(node)) choiceAt.set(node, choices.push({ node, allowed }) - 1);
        return { choice: choiceAt.get(node)!, pick: allowed.indexOf(token) };
      });
      return { steps, ties };
    });
  });
  const probabilities = await sampler.probabilities(choices);
  return routes.map((actions) =>
    actions.map(({ steps, ties }) =>
      steps.reduce((chance, { choice, pick }) => chance * probabilities[choice][pick], 1 / ties)
    )
  );
}
