/**
 * Every setting of a run, with its default, its limits and its meaning. After a change here,
 * `deno run -A cli/config/reference.ts` writes config.schema.json and docs/config.md again.
 */

import { z } from "npm:zod@4.6.7";
import { isModule } from "../../envs/modules.ts";
import { didYouMean } from "../../util/suggest.ts";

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
      `expected ${[...names, "or a module that ends in .ts or .js"].join(", ")}${
        didYouMean(String(input), names)
      }`,
  }).meta({ examples: [...names] });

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
  name: z.string().min(1).default("tictactoe").describe(
    "A built-in environment, a Python library's such as `openspiel:leduc_poker`, a module's path or URL, or an OpenEnv server's `ws://` address. `env = NAME` is short for it, and other keys of `env` are options for that environment.",
  ),
  data: z.string().optional().describe("The environment's data: a file or a folder."),
});

export const configSchema = z.strictObject({
  env: envSchema.prefault({}),
  preset: z.string().optional().describe(
    "A set of settings that the environment names, such as `paper`.",
  ),
  model: z.string().min(1).optional().describe(
    "A Hugging Face id (`OWNER/NAME[@REVISION]`), a model folder, or an earlier run's `base` folder. Unset, the run makes the built-in model.",
  ),
  adapter: z.string().min(1).optional().describe("A PEFT adapter's folder to start from."),
  weights: z.enum(["lora", "all"]).default("all").describe(
    "What is trained: all weights, or a LoRA adapter. A pretrained model defaults to `lora`, and so does a run with a league, an `adapter` or a `lora` setting.",
  ),
  method: hook(METHOD_NAMES).default("mage").describe(
    "The credit rule: `mage`, `lamer`, `gigpo`, `grpo`, `final`, or a module with your own.",
  ),
  loss: hook(["ppo"]).default("ppo").describe("`ppo`, or a module with your own loss."),
  onRollouts: hook([]).optional().describe(
    "A module whose function reads each iteration's rollouts.",
  ),
  backend: fields.backend.default("auto").describe(
    "`auto` takes a hardware GPU that passes a check, unless the model is as small as the built-in one.",
  ),
  threads: fields.threads.optional().describe(
    "For `cpu`, at most 64. Unset, one per core. It changes no result.",
  ),
  precision: z.enum(["auto", "f32", "bf16"]).default("auto").describe(
    "For `cpu` and a bf16 model. `bf16` rounds the activations that multiply frozen weights, and needs AVX-512 BF16. `auto` takes it on AMD's processors, except in a cluster.",
  ),
  memoryBudget: z.number().positive().max(65536).optional().describe(
    "The memory that a run may use, in GB, on the host and the GPU together. Unset, 60% of the machine's. A run finds a GPU's own size by itself.",
  ),
  seed: fields.seed.default(0).describe("Keys every random draw."),
  effort: z.number().min(0.001).max(1000).default(1).describe(
    "Multiplies the defaults of `iterations`, `builtin.tokens` and `demonstrations.steps`, and so the time that a run takes.",
  ),
  iterations: whole(0, 10_000_000).default(300).describe(
    "Unset, it [follows the task](environments.md#the-budget). 0 makes just the warm start and an adapter that changes nothing.",
  ),
  checkpointEvery: whole(1, 10_000_000).default(50).describe(
    "Iterations between checkpoints and sample transcripts.",
  ),

  groups: whole(1, 4096).default(16).describe(
    "Groups per iteration, at most 4,096. By default, the built-in model gets up to 64 on a short task.",
  ),
  groupSize: whole(2, 1024).default(8).describe("Rollouts per group, from 2 to 1,024."),
  shards: whole(1, 64).default(2).describe(
    "The most shards that a batch of the built-in model is cut into, each for a thread of its own. Raise it on a machine with more cores. It changes nothing but rounding.",
  ),
  groupsPerJob: whole(1, 4096).default(1).describe(
    "In a cluster, a batch has a job for this many groups. More send fewer gradients, but occupy fewer workers. It changes nothing but rounding.",
  ),
  attempts: fields.attempts.default(3).describe("Attempts per rollout, at most 100."),
  maxTurns: whole(1, 4096).default(64).describe("Moves after which an attempt is lost on time."),
  timeoutReward: z.number().default(0).describe(
    "Its reward. Set it to that of a loss if stalling should not pay.",
  ),
  stepTimeout: z.number().positive().max(86_400).default(60).describe(
    "Seconds that one step of the environment may take.",
  ),
  stopOnWin: z.boolean().default(true).describe("Whether a win ends the rollout."),
  freshInstances: z.boolean().default(false).describe(
    "Whether each attempt draws a new instance against the same opponent.",
  ),
  memory: z.enum(["both", "history", "reflection", "none"]).default("history").describe(
    "What an attempt sees of earlier ones. GiGPO and GRPO default to `none`.",
  ),
  temperature: fields.temperature.default(1).describe(
    "For sampling in training, which never uses top-k or top-p.",
  ),
  mode: z.enum(["choose", "free"]).default("choose").describe(
    "`choose` holds decoding to the legal actions. `free` lets the model reason, then give its action in tags.",
  ),
  thinking: z.boolean().default(false).describe("Turns on thinking in the model's chat template."),
  replyTokens: whole(1, 32_768).default(256).describe("The limit of a reply in `free` mode."),
  maxInvalid: whole(1, 4096).default(3).describe(
    "Invalid replies in a row, in `free` mode, after which an attempt is lost on time.",
  ),
  formatSteps: whole(0, 10_000_000).default(24).describe(
    "In `free` mode, steps in which a model that cannot write the tags imitates random play, with the batch and rate of `demonstrations`. 0 turns that off.",
  ),
  contextTokens: whole(16, 2 ** 20).default(8192).describe(
    "The limit of a context. Past it, the oldest history is dropped, never the rules.",
  ),

  opponents: fields.population.default({}).describe(
    "Weights by name, which replace the environment's mix whole. Without any, all its opponents count equally.",
  ),
  seats: z.array(fields.seat).min(1).max(2).default(["first", "second"]).describe(
    "The seats that the agent plays: one or both.",
  ),
  mixOpponents: z.boolean().default(false).describe(
    "Draws an opponent per rollout instead of per group.",
  ),
  league: z.strictObject({
    every: whole(0, 10_000_000).default(0).describe(
      "Iterations between snapshots. 0 turns the league off.",
    ),
    size: whole(1, 64).default(8).describe("The most snapshots kept, up to 64."),
    share: z.number().gt(0).lt(1).default(0.5).describe(
      "Their share of the weight, before win rates count.",
    ),
  }).prefault({}),

  reflection: z.strictObject({
    maxTokens: whole(1, 1024).default(16).describe("A reflection's limit, with its end token."),
    train: z.boolean().default(true).describe("Whether the update trains on reflections."),
    entropy: amount.default(0).describe("The entropy bonus on their tokens."),
    kl: amount.default(0.1).describe(
      "The weight of their KL from the base model. Without it they drift into noise.",
    ),
  }).prefault({}),
  credit: z.strictObject({
    rewardScale: z.union([z.literal("auto"), z.number().positive()]).default("auto").describe(
      "`auto` [normalizes each iteration's rewards](method.md#returns), so their scale and offset do not matter. A number multiplies them instead. Only the built-in credit rules read the `credit` settings, and results stay in the game's units.",
    ),
    stepGamma: fraction.default(1).describe("The discount per move."),
    attemptGamma: fraction.default(1).describe(
      "The discount per attempt. With 1, an early attempt is free to explore.",
    ),
    stepWeight: amount.default(1).describe("The weight of the step advantage."),
    standardize: z.boolean().default(false).describe(
      "Divides each advantage term by its standard deviation.",
    ),
    byOpponent: z.boolean().default(true).describe(
      "Keys baselines by opponent as well as by group.",
    ),
    invalidPenalty: amount.default(0.05).describe(
      "For a reply with no legal action, or a reflection that is cut off.",
    ),
    lengthPenalty: amount.default(0).describe(
      "For a reply or a reflection that reaches its limit; less for a shorter one.",
    ),
  }).prefault({}),
  update: z.strictObject({
    learningRate: z.number().positive().max(1).default(2e-3).describe(
      "The learning rate, at its peak if the schedule has one.",
    ),
    schedule: z.enum(["cosine", "constant"]).default("cosine").describe(
      "With `cosine`, the rate rises over the first 5% of the iterations, and then falls to a tenth.",
    ),
    epochs: whole(1, 100).default(1).describe("Passes over an iteration's rollouts, at most 100."),
    minibatches: whole(1, 4096).default(2).describe(
      "Optimizer steps per epoch, at most one per group.",
    ),
    clip: z.number().gt(0).lt(1).default(0.2).describe(
      "The PPO clip: the ratio is held above 1 − `clip`, and below 1 + `clipHigh`.",
    ),
    clipHigh: z.number().positive().max(100).optional().describe(
      "The clip's upper side, as in DAPO. Unset, it is `clip`.",
    ),
    dualClip: z.number().gt(1).default(3).describe(
      "The bound on the ratio where the advantage is negative.",
    ),
    entropy: amount.default(0.05).describe(
      "The entropy bonus on moves at the start. Raise it if the agent settles too early. By default, the built-in model gets 0.25 over the moves of an attempt.",
    ),
    entropyDecay: fraction.default(0.1).describe(
      "The share of both entropy bonuses that is left at the end.",
    ),
    kl: amount.default(0).describe("The weight of the moves' KL from the base model."),
    weightDecay: amount.default(0.01).describe("AdamW's weight decay."),
    maxGradNorm: z.number().positive().default(1).describe("The gradient is clipped to this norm."),
    maxTokens: whole(1, 2 ** 20).default(4096).describe(
      "Tokens in one pass of the update. It changes nothing but rounding.",
    ),
  }).prefault({}),
  lora: z.strictObject({
    rank: whole(1, 256).default(16).describe("The adapter's rank, at most 256."),
    alpha: z.number().positive().default(16).describe("The adapter is scaled by `alpha / rank`."),
  }).prefault({}),
  builtin: z.strictObject({
    width: whole(8, 1024).multipleOf(8).default(64).describe(
      "The built-in model's width: at most 1,024, and a multiple of 8 × `heads`. The MLP is twice as wide.",
    ),
    layers: whole(1, 32).default(3).describe("Its layers, at most 32."),
    heads: whole(1, 32).default(4).describe("Query heads."),
    kvHeads: whole(1, 32).default(2).describe("Key and value heads. They must divide `heads`."),
    tokenizer: z.enum(["phrases", "clauses", "words"]).default("phrases").describe(
      "[What becomes a token](method.md#its-tokens). `clauses` suits boards and lists of things, and `words` text that is written as a code.",
    ),
    tokens: whole(0, 2 ** 32).default(1_000_000).describe(
      "The length of the warm start, in tokens. By default, a long task gets up to four times this.",
    ),
    search: amount.max(1000).default(9).describe(
      "Moves that the warm start spends on search for each that it trains on. With 0, it learns only to predict random play.",
    ),
    learningRate: z.number().positive().max(1).default(1e-2).describe(
      "The warm start's peak rate for embeddings and gains. The other weights take Muon's steps.",
    ),
  }).refine(
    ({ width, heads, kvHeads }) =>
      width % (8 * heads) === 0 && width <= 256 * heads && heads % kvHeads === 0,
    "width / heads must be a multiple of 8, at most 256, and heads a multiple of kvHeads",
  ).prefault({}),
  demonstrations: z.strictObject({
    from: z.string().min(1).nullable().default(null).describe(
      "`environment`, or a JSON Lines file: play that the agent imitates before reinforcement learning.",
    ),
    steps: whole(1, 10_000_000).default(500).describe("Optimizer steps of imitation."),
    batch: whole(1, 4096).default(16).describe("Demonstrations per step."),
    learningRate: z.number().positive().max(1).default(2e-3).describe(
      "The peak learning rate of imitation. The built-in model's matrices take Muon's steps, at 2.5 times this.",
    ),
  }).prefault({}),
  evaluation: z.strictObject({
    instances: fields.instances.default(1024).describe(
      "Held-out instances in the evaluation that ends a run.",
    ),
    checkpointInstances: whole(0, 65_536).default(128).describe(
      "Instances on which each checkpoint is validated, to keep the best one. 0 turns that off.",
    ),
    opponent: z.union([z.string(), fields.population]).nullable().default(null).describe(
      "The evaluation's one opponent, or weights by name, or `null` for the run's mix.",
    ),
    seat: fields.seat.nullable().default(null).describe(
      "Its one seat, or `null` for the run's seats.",
    ),
    solve: z.boolean().default(true).describe("Whether it computes ceilings and exploitability."),
  }).prefault({}),
});

/** @internal The schema is the only definition of the settings, and `deno doc` cannot read it. */
type ParsedConfig = z.output<typeof configSchema>;

/** A run's settings, with every default filled in. docs/config.md describes each. */
export type Config = ParsedConfig;

/** @internal The settings that a caller may give: any part of a {@link Config}. */
export type Settings = z.input<typeof configSchema>;
