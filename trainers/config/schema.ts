/** Every setting of a run, with its default and its limits. docs/config.md describes them. */

import { z } from "npm:zod@4.6.7";
import type { Environment } from "../../envs/environment.ts";
import { isModule } from "../../envs/registry.ts";
import { InputError } from "../../util/errors.ts";
import { checkNesting, validate } from "../../util/schema.ts";
import { didYouMean } from "../../util/suggest.ts";
import { playsOneAttempt } from "../algorithm/credit.ts";
import { PRETRAINED_BATCH, PRETRAINED_FREE, PRETRAINED_TRAINING } from "./defaults.ts";

const whole = (min: number, max: number): z.ZodInt => z.int().min(min).max(max);
const amount = z.number().nonnegative();
const fraction = z.number().min(0).max(1);

export const METHOD_NAMES = ["mage", "lamer", "gigpo", "grpo", "final"] as const;
export type MethodName = typeof METHOD_NAMES[number];

/** What a run's settings hold in place of a function that a program passed. */
export const IN_CODE = "(in code)";

/** A setting that is one of `names`, or a module whose default export is a function. */
const hook = (names: readonly string[]): z.ZodString =>
  z.string().refine((name) => names.includes(name) || name === IN_CODE || isModule(name), {
    error: ({ input }) =>
      `expected ${[...names, "a module's path or URL"].join(", ")}${
        didYouMean(String(input), names)
      }`,
  });

export const fields = {
  backend: z.enum(["auto", "webgpu", "cpu"]),
  threads: whole(1, 64),
  seed: whole(0, 2 ** 32 - 1),
  attempts: whole(1, 100),
  instances: whole(1, 1_000_000),
  seat: z.enum(["first", "second"]),
  temperature: z.number().min(0.01).max(100),
  population: z.record(z.string(), z.number().positive()),
};

/** Keys besides `name` go to the environment's module. A string is short for `{ name }`. */
export const envSchema = z.looseObject({
  name: z.string().min(1).default("tictactoe"),
  data: z.string().optional(),
});

export const configSchema = z.strictObject({
  env: envSchema.prefault({}),
  preset: z.string().optional(),
  model: z.string().min(1).optional(),
  adapter: z.string().min(1).optional(),
  weights: z.enum(["lora", "all"]).default("lora"),
  method: hook(METHOD_NAMES).default("mage"),
  loss: hook(["ppo"]).default("ppo"),
  onRollouts: hook([]).optional(),
  backend: fields.backend.default("auto"),
  threads: fields.threads.optional(),
  memoryBudget: z.number().positive().max(65536).optional(),
  seed: fields.seed.default(0),
  iterations: whole(0, 10_000_000).default(300),
  checkpointEvery: whole(1, 10_000_000).default(50),

  groups: whole(1, 4096).default(16),
  groupSize: whole(2, 1024).default(8),
  shards: whole(1, 64).default(4),
  groupsPerJob: whole(1, 4096).default(1),
  attempts: fields.attempts.default(3),
  maxTurns: whole(1, 4096).default(64),
  timeoutReward: z.number().default(0),
  stepTimeout: z.number().positive().max(86_400).default(60),
  stopOnWin: z.boolean().default(true),
  freshInstances: z.boolean().default(false),
  memory: z.enum(["both", "history", "reflection", "none"]).default("both"),
  temperature: fields.temperature.default(1),
  mode: z.enum(["choose", "free"]).default("choose"),
  thinking: z.boolean().default(false),
  replyTokens: whole(1, 32_768).default(256),
  contextTokens: whole(16, 2 ** 20).default(8192),

  opponents: fields.population.default({}),
  seats: z.array(fields.seat).min(1).max(2).default(["first", "second"]),
  mixOpponents: z.boolean().default(false),
  league: z.strictObject({
    every: whole(0, 10_000_000).default(0),
    size: whole(1, 64).default(8),
    share: z.number().gt(0).lt(1).default(0.5),
  }).prefault({}),

  reflection: z.strictObject({
    maxTokens: whole(1, 1024).default(16),
    train: z.boolean().default(true),
    entropy: amount.default(0),
    kl: amount.default(0.1),
  }).prefault({}),
  credit: z.strictObject({
    rewardScale: z.number().positive().default(1),
    stepGamma: fraction.default(0.95),
    attemptGamma: fraction.default(0.6),
    stepWeight: amount.default(1),
    standardize: z.boolean().default(false),
    byOpponent: z.boolean().default(true),
    invalidPenalty: amount.default(0.05),
    lengthPenalty: amount.default(0),
  }).prefault({}),
  update: z.strictObject({
    learningRate: z.number().positive().max(1).default(4e-3),
    schedule: z.enum(["cosine", "constant"]).default("cosine"),
    epochs: whole(1, 100).default(1),
    minibatches: whole(1, 4096).default(2),
    clip: z.number().gt(0).lt(1).default(0.2),
    clipHigh: z.number().positive().max(100).optional(),
    dualClip: z.number().gt(1).default(3),
    entropy: amount.default(0.2),
    entropyDecay: fraction.default(0.1),
    kl: amount.default(0),
    weightDecay: amount.default(0.01),
    maxGradNorm: z.number().positive().default(1),
    maxTokens: whole(1, 2 ** 20).default(4096),
  }).prefault({}),
  lora: z.strictObject({
    rank: whole(1, 256).default(16),
    alpha: z.number().positive().default(16),
  }).prefault({}),
  builtin: z.strictObject({
    width: whole(8, 1024).multipleOf(8).default(64),
    layers: whole(1, 32).default(3),
    heads: whole(1, 32).default(4),
    kvHeads: whole(1, 32).default(2),
    tokens: whole(0, 2 ** 32).default(500_000),
    learningRate: z.number().positive().max(1).default(3e-3),
  }).refine(
    ({ width, heads, kvHeads }) =>
      width % (8 * heads) === 0 && width <= 256 * heads && heads % kvHeads === 0,
    "width / heads must be a multiple of 8, at most 256, and heads a multiple of kvHeads",
  ).prefault({}),
  demonstrations: z.strictObject({
    from: z.string().min(1).nullable().default(null),
    steps: whole(1, 10_000_000).default(500),
    batch: whole(1, 4096).default(16),
    learningRate: z.number().positive().max(1).default(2e-3),
  }).prefault({}),
  evaluation: z.strictObject({
    instances: fields.instances.default(1024),
    checkpointInstances: whole(0, 65_536).default(128),
    opponent: z.string().nullable().default(null),
    seat: fields.seat.nullable().default(null),
    solve: z.boolean().default(true),
  }).prefault({}),
});

/** A run's settings, with every default filled in. */
export type Config = z.output<typeof configSchema>;

/** The settings that a caller may give: any part of a {@link Config}. */
export type Settings = z.input<typeof configSchema>;

/** Settings that are not checked yet. */
export type PartialConfig = Readonly<Record<string, unknown>>;

export function isPartialConfig(value: unknown): value is PartialConfig {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Lays `over` on `under`, section by section. A population is one value, so it is replaced whole. */
export function overlay(under: PartialConfig, over: PartialConfig): PartialConfig {
  const merged = new Map(Object.entries(under));
  for (const [key, value] of Object.entries(over)) {
    const below = merged.get(key);
    if (value === undefined) continue;
    merged.set(
      key,
      key !== "opponents" && isPartialConfig(below) && isPartialConfig(value)
        ? overlay(below, value)
        : value,
    );
  }
  return Object.fromEntries(merged);
}

/**
 * The user's settings over the preset's, over the environment's, over the general defaults. Those
 * three are tuned for the built-in model, so a pretrained one lays its own over them.
 */
export function resolveConfig(
  env: Environment,
  settings: PartialConfig,
  pretrained = false,
): Config {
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
    env.defaults ?? {},
    pretrained ? PRETRAINED_BATCH : {},
    typeof preset === "string" ? presets[preset] : {},
    pretrained ? PRETRAINED_TRAINING : {},
  ];
  const { method, mode } = [...layers, settings].reduce(overlay, {});
  if (pretrained && mode === "free") layers.push(PRETRAINED_FREE);
  layers.push(playsOneAttempt(method) ? { memory: "none" } : {}, settings);
  const config = validate(configSchema, layers.reduce(overlay, {}), "bad setting");
  if (config.weights === "all" && (config.league.every > 0 || config.adapter)) {
    const other = config.adapter ? "adapter" : "league";
    throw new InputError(`the setting ${other} needs weights = "lora"`);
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

export function hasKl({ update, reflection, memory }: Config): boolean {
  const trainsReflections = reflection.train && (memory === "both" || memory === "reflection");
  return update.kl > 0 || (trainsReflections && reflection.kl > 0);
}

/** The settings in which two configs differ, as dotted keys. */
export function changedKeys(before: unknown, after: unknown, path = ""): string[] {
  if (!isPartialConfig(before) || !isPartialConfig(after)) {
    return JSON.stringify(before) === JSON.stringify(after) ? [] : [path];
  }
  return Object.keys({ ...before, ...after }).flatMap((key) =>
    changedKeys(before[key], after[key], path ? `${path}.${key}` : key)
  );
}
