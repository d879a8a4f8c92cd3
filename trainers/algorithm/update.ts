/**
 * One epoch of the clipped update. A minibatch is made of whole groups, and its loss is the mean over
 * all its sampled tokens. The old log-probabilities are the sampler's own, so no pass repeats them.
 */

import type { ActivationCache } from "../../models/decoder/activations.ts";
import type { Decoder } from "../../models/decoder/decoder.ts";
import { type LossOptions, scoreTargets, type Target } from "../../models/loss.ts";
import type { Model } from "../../models/model.ts";
import { type Optimizer, warmUpAndDecay } from "../../models/optimizer.ts";
import type { Parameters } from "../../models/parameters.ts";
import type { TokenTree } from "../../models/tree.ts";
import type { Config } from "../config/schema.ts";
import { mean } from "../metrics/statistics.ts";
import type { CreditedRow } from "./credit.ts";
import type { Learner } from "./learner.ts";

/** Means over the trained tokens, or over the minibatches. */
export interface UpdateMetrics {
  loss: number;
  /** Before clipping; the mean of those that are finite. */
  gradNorm: number;
  entropy: number;
  /** Over moves alone, whose collapse the reflections in `entropy` can hide. Null if none had a choice. */
  moveEntropy: number | null;
  /** From the base model, over the tokens that have a KL term. Null if none has. */
  kl: number | null;
  /** From the policy that sampled. */
  approxKl: number;
  clipFraction: number;
  learningRate: number;
  /** How many tokens were trained on. */
  decisions: number;
  /** The share of groups in which some advantage is not 0. */
  signal: number;
  /** Minibatches whose gradient was not finite. */
  skippedSteps: number;
}

type UpdateSettings = Pick<
  Config,
  "update" | "reflection" | "temperature" | "iterations" | "groups"
>;

/** Counts of tokens, each followed by the sums that are over it; then the groups with a signal. */
export const SUMMED = [
  "decisions",
  "loss",
  "entropy",
  "approxKl",
  "clipped",
  "moves",
  "moveEntropy",
  "tethered",
  "kl",
  "signals",
] as const;

/** What some groups add to the metrics. Sums, unlike means, can be merged from parts. */
export type Sums = Record<typeof SUMMED[number], number>;

export function totalOf(parts: readonly Sums[]): Sums {
  return Object.fromEntries(
    SUMMED.map((key) => [key, parts.reduce((sum, part) => sum + part[key], 0)]),
  ) as Sums;
}

/** Some groups' tokens with what they are trained towards. */
export interface Lesson {
  tree: TokenTree;
  targets: (Target & { isMove?: boolean })[];
  /** How many of the groups have an advantage that is not 0. */
  signals: number;
  options: LossOptions;
}

/** Groups come sorted by opponent, so taking every n-th gives each minibatch the whole mix. */
export function minibatchesOf({ groups, update }: UpdateSettings): number[][] {
  const all = [...Array(groups).keys()];
  return [...Map.groupBy(all, (group) => group % update.minibatches).values()];
}

function targetsOf(
  rows: readonly CreditedRow[],
  { update, reflection }: UpdateSettings,
  progress: number,
): Lesson["targets"] {
  const anneal = 1 - (1 - update.entropyDecay) * progress;
  return rows.flatMap(({ reply, anchor, advantage }) => {
    if (anchor === null && !reflection.train) return [];
    const { entropy, kl: klWeight } = anchor === null ? reflection : update;
    const entropyWeight = anneal * entropy;
    return reply.decisions.map(({ node, allowed, token, logProb }) => (
      {
        node,
        allowed,
        token,
        logProb,
        advantage,
        referenceLogProb: logProb,
        entropyWeight,
        klWeight,
        isMove: anchor !== null,
      }
    ));
  });
}

/** Credited groups, with the sampler's `activations` if the weights will not have moved. */
export interface Material {
  tree: TokenTree;
  groups: readonly (readonly CreditedRow[])[];
  activations?: ActivationCache;
}

/** A lesson that still lacks its reference. `done` iterations have come before this one. */
export function draftLesson(
  { limits }: Model,
  { tree, groups, activations }: Material,
  settings: UpdateSettings,
  done: number,
): Lesson {
  const { update: { clip, dualClip, maxTokens }, temperature, iterations } = settings;
  const targets = targetsOf(groups.flat(), settings, done / iterations);
  const isKept = activations?.holds(targets.map(({ node }) => node));
  const options: LossOptions = {
    objective: "clipped",
    temperature,
    clip,
    dualClip,
    maxTokens: (isKept ? limits?.keeping : limits)?.maxTokens ?? maxTokens,
    recompute: limits?.recompute,
    activations: isKept ? activations : undefined,
  };
  const signals = groups.filter((rows) => rows.some(({ advantage }) => advantage !== 0)).length;
  return { tree, targets, signals, options };
}

/** Gives the targets that have a KL term their log-probabilities under the base model. */
export async function withReference({ reference }: Learner, lesson: Lesson): Promise<Lesson> {
  if (!reference) return lesson;
  const tethered = lesson.targets.filter(({ klWeight }) => klWeight > 0);
  const options = { ...lesson.options, activations: undefined };
  const scores = await scoreTargets(reference, lesson.tree, tethered, options);
  tethered.forEach((target, index) => target.referenceLogProb = scores[index].logProb);
  return lesson;
}

/** Adds the gradient of the lesson's summed loss over `divisor`, by default its number of tokens. */
export async function addGradient(
  decoder: Decoder,
  { tree, targets, signals, options }: Lesson,
  gradients: Parameters,
  divisor?: number,
): Promise<Sums> {
  const sums = { ...totalOf([]), decisions: targets.length, signals };
  const scores = await scoreTargets(decoder, tree, targets, { ...options, gradients, divisor });
  scores.forEach(({ loss, entropy, kl, logProb }, index) => {
    const target = targets[index], ratio = Math.exp(logProb - target.logProb);
    sums.loss += loss;
    sums.entropy += entropy;
    sums.approxKl += ratio - 1 - Math.log(ratio);
    sums.clipped += Number(Math.abs(ratio - 1) > options.clip);
    if (target.klWeight > 0) sums.tethered++, sums.kl += kl;
    if (!target.isMove) return;
    sums.moves++;
    sums.moveEntropy += entropy;
  });
  return sums;
}

/** Steps once per minibatch. `gradientOf` leaves the mean gradient of those groups in the optimizer. */
export async function updatePolicy(
  optimizer: Optimizer,
  settings: UpdateSettings,
  done: number,
  gradientOf: (groups: number[]) => Promise<Sums>,
): Promise<UpdateMetrics> {
  const { update, groups, iterations } = settings;
  const learningRate = update.learningRate * warmUpAndDecay(done, iterations);
  const norms: number[] = [], stepped: Sums[] = [];
  let signals = 0;

  for (const minibatch of minibatchesOf(settings)) {
    const sums = await gradientOf(minibatch);
    signals += sums.signals;
    if (sums.decisions === 0) continue;
    const norm = await optimizer.step({ ...update, learningRate });
    norms.push(norm);
    if (Number.isFinite(norm)) stepped.push(sums);
  }

  const total = totalOf(stepped), tokens = total.decisions || 1;
  return {
    loss: total.loss / tokens,
    gradNorm: mean(norms.filter(Number.isFinite)),
    entropy: total.entropy / tokens,
    moveEntropy: total.moves > 0 ? total.moveEntropy / total.moves : null,
    kl: total.tethered > 0 ? total.kl / total.tethered : null,
    approxKl: total.approxKl / tokens,
    clipFraction: total.clipped / tokens,
    learningRate,
    decisions: total.decisions,
    signal: signals / groups,
    skippedSteps: norms.length - stepped.length,
  };
}
