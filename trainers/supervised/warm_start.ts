/**
 * The built-in model's warm start: all its weights learn to predict hindsight labels, which come
 * from the environment's own rewards. Until a search has met any difference in reward, they learn to
 * predict the text of random play instead.
 */

import type { Environment } from "../../envs/environment.ts";
import { rulesText } from "../../envs/registry.ts";
import type { BuiltinModel } from "../../models/hf/builtin.ts";
import { type Decision, imitate, type Target } from "../../models/loss.ts";
import { TokenTree } from "../../models/tree.ts";
import type { WeightedOpponent } from "../algorithm/population.ts";
import type { Config } from "../config/schema.ts";
import { warningsTo, type Watchers } from "../progress.ts";
import { contextLimit } from "../rollout/create_player.ts";
import { recapReflection } from "../rollout/random_play.ts";
import { replayAttempt } from "../rollout/replay.ts";
import { WordTranscript } from "../rollout/word_transcript.ts";
import { MAX_POSITIONS } from "./builtin_model.ts";
import type { SupervisedPhase } from "./fit.ts";
import { LabelledRollouts, type RatedAttempt } from "./hindsight/rollouts.ts";

const TOKENS_PER_STEP = 1024;
const MAX_ROLLOUTS_PER_STEP = 128;
const MUON_RATE = 0.01;
/** The weight of the move that was played, beside its label's 1. It keeps every action in reach. */
const PLAYED_WEIGHT = 0.1;
/** The mean further weight of a played move, which goes to those that paid well at once. */
const PAID_WEIGHT = 0.5;

const NO_SIGNAL_WARNING =
  "the warm start's search never met a difference in reward, so the model " +
  "learned only the text. Give rewards for progress, mix in easier instances, or add demonstrations";

export function warmStart(
  env: Environment,
  config: Config,
  { tokenizer }: BuiltinModel,
  { population = [], ...watchers }: Watchers & { population?: readonly WeightedOpponent[] } = {},
): SupervisedPhase {
  const { tokens: total, learningRate, search } = config.builtin;
  const source = new LabelledRollouts(env, config, population, watchers.signal);
  const options = {
    rules: rulesText(env),
    mode: "choose",
    memory: config.memory,
    contextTokens: contextLimit(config.contextTokens, MAX_POSITIONS),
  } as const;

  /** Adds a rollout to a tree. Returns its targets, and its length in tokens. */
  const addRollout = (
    tree: TokenTree,
    attempts: readonly RatedAttempt[],
  ): { targets: Target[]; length: number } => {
    const transcript = new WordTranscript(tree, tokenizer, options), targets: Target[] = [];
    const add = (decisions: readonly Decision[], weight: number): void => {
      for (const decision of decisions) {
        targets.push(Object.assign(imitate(decision), { advantage: weight }));
      }
    };
    for (const attempt of attempts) {
      const recap = attempt === attempts.at(-1) || !transcript.reflects
        ? undefined
        : recapReflection(env, attempt, tokenizer, config.reflection);
      const { moves, labels, reflection } = replayAttempt(transcript, attempt, recap);
      moves.forEach((played, step) => {
        add(played, source.hasSignal ? PLAYED_WEIGHT + PAID_WEIGHT * attempt.merits[step] : 1);
        attempt.labels[step].forEach(({ weight }, index) => add(labels[step][index], weight));
      });
      add(reflection, 1);
    }
    for (const node of source.hasSignal ? [] : transcript.written) {
      add([{ node: tree.parents[node], token: tree.tokens[node], logProb: 0 }], 1);
    }
    return { targets, length: transcript.written.length };
  };

  let count = 1, done = 0;
  const nextBatch: SupervisedPhase["nextBatch"] = async () => {
    const tree = new TokenTree();
    const added = (await source.next(count)).map((attempts) => addRollout(tree, attempts));
    const units = added.reduce((sum, { length }) => sum + length, 0);
    count = Math.min(MAX_ROLLOUTS_PER_STEP, Math.ceil(count * TOKENS_PER_STEP / units));
    done += units;
    if (done >= total && search > 0 && !source.hasSignal) warningsTo(watchers)(NO_SIGNAL_WARNING);
    return { tree, targets: added.flatMap(({ targets }) => targets), units };
  };
  return { phase: "warm-start", total, learningRate, matrixRate: MUON_RATE, nextBatch };
}
