/** A rollout of an evaluation as plain data for a user, with all that the model saw and wrote. */

import type { Outcome, Seat } from "../../envs/environment.ts";
import type { Message } from "../../models/tokenizers/chat_template.ts";
import type { Rollout } from "../rollout/batch.ts";
import type { Reply } from "../rollout/player.ts";
import type { Fault } from "../rollout/prompts.ts";

/** A move or a reflection. */
export interface RecordedReply {
  /** The whole chat that a pretrained model saw. */
  messages?: readonly Message[];
  /** In its place, the text that the built-in model saw. */
  prompt?: string;
  /** All that the model wrote. */
  written: string;
  /** The action or the reflection that was read from it. */
  text: string;
  /** Why it is invalid, or null. */
  fault: Fault | null;
}

/** One line of `eval --rollouts`. */
export interface RecordedRollout {
  /** The agent, or the agent with its memory wiped between attempts. */
  player: "agent" | "control";
  /** The number that names the instance. */
  instance: number;
  /** The agent's seat. */
  seat: Seat;
  /** The opponent's name, or null. */
  opponent: string | null;
  /** Each has the reflection that was written before it, or null. */
  attempts: {
    reflection: RecordedReply | null;
    moves: (RecordedReply & { reward: number })[];
    outcome: Outcome;
    reward: number;
  }[];
}

export function recordRollout(
  player: RecordedRollout["player"],
  { instance, seat, opponent, attempts }: Rollout,
): RecordedRollout {
  return {
    player,
    instance,
    seat,
    opponent: opponent ?? null,
    attempts: attempts.map(({ reflection, moves, outcome, reward }) => ({
      reflection: reflection ? recordReply(reflection) : null,
      moves: moves.map((move) => ({ ...recordReply(move), reward: move.reward })),
      outcome,
      reward,
    })),
  };
}

function recordReply({ prompt, text, written = text, fault }: Reply): RecordedReply {
  const seen = typeof prompt === "string" ? { prompt } : { messages: prompt };
  return { ...seen, written, text, fault: fault ?? null };
}
