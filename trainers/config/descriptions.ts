/**
 * What each setting means, for `train --help`, config.schema.json and docs/config.md. After a change
 * here or in config.ts, `deno run -A cli/config/reference.ts` writes the last two again.
 */

export const DESCRIPTIONS: Readonly<Record<string, string>> = {
  "env.name":
    "A built-in environment, a module's path or URL, or an OpenEnv server's `ws://` address. `env = NAME` is short for it, and other keys of `env` are options for that environment.",
  "env.data": "The environment's data: a file or a folder.",
  "preset": "A set of settings that the environment names, such as `paper`.",
  "model":
    "A Hugging Face id (`OWNER/NAME[@REVISION]`), a model folder, or an earlier run's `base` folder. Unset, the run makes the built-in model.",
  "adapter": "A PEFT adapter's folder to start from.",
  "weights": "What is trained: a LoRA adapter, or all weights.",
  "method": "MAGE, or one of the baselines.",
  "backend": "`auto` takes a hardware GPU if there is one, else `cpu`.",
  "threads": "For `cpu`, at most 64. Unset, one per core. It changes no result.",
  "memoryBudget": "The memory that a run may use, in GB. Unset, it follows from the machine.",
  "seed": "Keys every random draw.",
  "iterations": "0 makes just the warm start and an adapter that changes nothing.",
  "checkpointEvery": "Iterations between checkpoints and sample transcripts.",
  "groups": "Groups per iteration, at most 4,096.",
  "groupSize": "Rollouts per group, from 2 to 1,024.",
  "groupsPerJob":
    "In a cluster, the groups that a worker takes at a time. More send fewer gradients, but occupy fewer workers. It changes nothing but rounding.",
  "attempts": "Attempts per rollout, at most 100.",
  "maxTurns": "Moves after which an attempt is lost on time.",
  "timeoutReward": "Its reward. Set it to that of a loss if stalling should not pay.",
  "stepTimeout": "Seconds that one step of the environment may take.",
  "stopOnWin": "Whether a win ends the rollout.",
  "freshInstances": "Whether each attempt draws a new instance against the same opponent.",
  "memory": "What an attempt sees of earlier ones. GiGPO and GRPO default to `none`.",
  "temperature": "For sampling in training, which never uses top-k or top-p.",
  "mode":
    "`choose` holds decoding to the legal actions. `free` lets the model reason, then give its action in tags.",
  "thinking": "Turns on thinking in the model's chat template.",
  "replyTokens": "The limit of a reply in `free` mode.",
  "contextTokens":
    "The limit of a context. Past it, the oldest history is dropped, never the rules.",
  "opponents":
    "Weights by name, which replace the environment's mix whole. Without any, all its opponents count equally.",
  "seats": "The seats that the agent plays: one or both.",
  "mixOpponents": "Draws an opponent per rollout instead of per group.",
  "league.every": "Iterations between snapshots. 0 turns the league off.",
  "league.size": "The most snapshots kept, up to 64.",
  "league.share": "Their share of the weight, before win rates count.",
  "reflection.maxTokens": "A reflection's limit, with its end token.",
  "reflection.train": "Whether the update trains on reflections.",
  "reflection.entropy": "The entropy bonus on their tokens.",
  "reflection.kl": "The weight of their KL from the base model. Without it they drift into noise.",
  "credit.rewardScale": "Multiplies rewards in training. Results stay in the game's units.",
  "credit.stepGamma": "The discount per move.",
  "credit.attemptGamma": "The discount per attempt. Raise it where early attempts should explore.",
  "credit.stepWeight": "The weight of the step advantage.",
  "credit.standardize": "Divides each advantage term by its standard deviation.",
  "credit.byOpponent": "Keys baselines by opponent as well as by group.",
  "credit.invalidPenalty": "For a reply with no legal action, or a reflection that is cut off.",
  "credit.lengthPenalty":
    "For a reply or a reflection that reaches its limit; less for a shorter one.",
  "update.learningRate":
    "The peak, reached after 5% of the iterations. A cosine takes it down to a tenth.",
  "update.minibatches": "Optimizer steps per iteration, at most one per group.",
  "update.clip": "The PPO clip.",
  "update.dualClip": "The bound on the ratio where the advantage is negative.",
  "update.entropy":
    "The entropy bonus on moves at the start. Raise it if the agent settles too early.",
  "update.entropyDecay": "The share of both entropy bonuses that is left at the end.",
  "update.kl": "The weight of the moves' KL from the base model.",
  "update.weightDecay": "AdamW's weight decay.",
  "update.maxGradNorm": "The gradient is clipped to this norm.",
  "update.maxTokens":
    "Tokens in one pass of the update, unless it starts from kept activations. It changes nothing but rounding.",
  "lora.rank": "The adapter's rank, at most 256.",
  "lora.alpha": "The adapter is scaled by `alpha / rank`.",
  "builtin.width":
    "The built-in model's width: at most 1,024, and a multiple of 8 × `heads`. The MLP is twice as wide.",
  "builtin.layers": "Its layers, at most 32.",
  "builtin.heads": "Query heads.",
  "builtin.kvHeads": "Key and value heads. They must divide `heads`.",
  "builtin.tokens": "The length of the warm start, in tokens.",
  "builtin.learningRate": "The warm start's peak learning rate.",
  "demonstrations.from":
    "`environment`, or a JSON Lines file: play that the agent imitates before reinforcement learning.",
  "demonstrations.steps": "Optimizer steps of imitation.",
  "demonstrations.batch": "Demonstrations per step.",
  "demonstrations.learningRate": "The peak learning rate of imitation.",
  "evaluation.instances": "Held-out instances in the evaluation that ends a run.",
  "evaluation.checkpointInstances":
    "Instances on which each checkpoint is validated, to keep the best one. 0 turns that off.",
  "evaluation.opponent": "The evaluation's one opponent, or `null` for the run's mix.",
  "evaluation.seat": "Its one seat, or `null` for the run's seats.",
  "evaluation.solve": "Whether it computes ceilings and exploitability.",
};
