/** Fills in a run's settings from its environment, its preset and its kind of model. */

import type { Environment } from "../../envs/environment.ts";
import { InputError } from "../../util/errors.ts";
import { checkNesting, validate } from "../../util/schema.ts";
import { didYouMean } from "../../util/suggest.ts";
import { playsOneAttempt } from "../algorithm/credit.ts";
import { overlay, type PartialConfig } from "./overlay.ts";
import { type Config, configSchema, type Settings } from "./schema.ts";

/** The batch of a pretrained model, which a preset may change. docs/models.md lists all three tables. */
const PRETRAINED_BATCH = {
  groups: 8,
  groupSize: 8,
  credit: { invalidPenalty: 0.5 },
};

export const PRETRAINED_TRAINING = {
  weights: "lora",
  iterations: 100,
  checkpointEvery: 10,
  contextTokens: 4096,
  reflection: { maxTokens: 32, entropy: 0, kl: 0.1 },
  update: { learningRate: 2e-4, minibatches: 2, entropy: 0.05, maxTokens: 2048 },
  lora: { rank: 16, alpha: 32 },
  demonstrations: { from: null, steps: 100, batch: 4, learningRate: 2e-4 },
  evaluation: { instances: 256, checkpointInstances: 32 },
};

/** Over a whole vocabulary, more than the paper's entropy bonus would turn replies into noise. */
const PRETRAINED_FREE = {
  reflection: { maxTokens: 256 },
  update: { entropy: 0.001 },
};

/**
 * The user's settings over the preset's, over the environment's, over the general defaults. Those
 * three are tuned for the built-in model, so a pretrained one lays its own over them.
 */
export function mergeSettings(
  env: Environment,
  settings: PartialConfig,
  pretrained = false,
): PartialConfig {
  checkNesting(settings, "the config");
  const { preset } = settings, presets = env.presets ?? {};
  if (typeof preset === "string" && !Object.hasOwn(presets, preset)) {
    const names = Object.keys(presets), hint = didYouMean(preset, names);
    throw new InputError(
      `${env.name} has no preset "${preset}"${hint}. It has: ${names.join(", ") || "none"}`,
    );
  }
  const layers: PartialConfig[] = [
    env.opponents
      ? { opponents: Object.fromEntries(Object.keys(env.opponents).map((name) => [name, 1])) }
      : { seats: ["first"] },
    env.freeText === undefined ? {} : { mode: "free" },
    // A pretrained model can reason in its reflections, where the built-in one can only recap.
    pretrained ? { memory: "both" } : {},
    env.defaults ?? {},
    pretrained ? PRETRAINED_BATCH : {},
    typeof preset === "string" ? presets[preset] : {},
    pretrained ? PRETRAINED_TRAINING : {},
  ];
  const { method, mode } = [...layers, settings].reduce(overlay, {});
  if (pretrained && mode === "free") layers.push(PRETRAINED_FREE);
  layers.push(playsOneAttempt(method) ? { memory: "none" } : {}, settings);
  const merged = layers.reduce(overlay, {});
  return needsAdapter(merged) ? overlay({ weights: "lora" }, merged) : merged;
}

function needsAdapter({ league, adapter, lora }: Settings): boolean {
  return !!(league?.every || adapter || lora);
}

/** A run's checked settings. `effort` multiplies the lengths that the user has not set. */
export function resolveConfig(
  env: Environment,
  settings: PartialConfig,
  pretrained = false,
): Config {
  const config = validate(configSchema, mergeSettings(env, settings, pretrained), "bad setting");
  const { iterations, builtin, demonstrations } = settings as Settings;
  config.iterations = iterations ?? Math.ceil(config.effort * config.iterations);
  config.builtin.tokens = builtin?.tokens ?? Math.ceil(config.effort * config.builtin.tokens);
  config.demonstrations.steps = demonstrations?.steps ??
    Math.ceil(config.effort * config.demonstrations.steps);
  if (config.weights === "all" && (config.league.every > 0 || config.adapter)) {
    const other = config.adapter ? "adapter" : "league";
    throw new InputError(`the setting ${other} needs weights = "lora"`);
  }
  if (env.freeText !== undefined && !(pretrained && config.mode === "free")) {
    throw new InputError(
      `${env.name} lists no actions to choose from. ${env.freeText}, or have a pretrained model ` +
        'write them: give --model, and leave mode as "free"',
    );
  }
  if (config.mode === "free" && !pretrained) {
    throw new InputError('mode = "free" needs a pretrained model: the built-in one only chooses');
  }
  if (config.thinking && config.mode !== "free") {
    throw new InputError('thinking needs mode = "free": in choose mode a reply is only an action');
  }
  if (!env.opponents && config.league.every > 0) {
    throw new InputError(`${env.name} has no opponents, so it cannot have a league`);
  }
  if (!env.opponents && [...config.seats, config.evaluation.seat].includes("second")) {
    throw new InputError(`${env.name} is played alone, so it has no second seat`);
  }
  return config;
}
