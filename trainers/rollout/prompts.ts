/** What a pretrained model is told beside the environment's text, and how its free replies are read. */

import type { Turn } from "../../envs/environment.ts";
import { readNumbers } from "../../envs/numeric_actions.ts";
import { listChoices } from "../../envs/turns.ts";
import type { Config } from "../config/schema.ts";
import { isLegal } from "./action_trie.ts";

export const INSTRUCTIONS: Record<Config["mode"], { act: string; reflect: string }> = {
  choose: {
    act: "Reply with one action.",
    reflect: "In one short sentence, what will you do in the next attempt?",
  },
  free: {
    act: "On each turn, reason briefly. Then write one action between <action> and </action>.",
    reflect: "Think about what went wrong. Then write a short plan for the next attempt between " +
      "<remark> and </remark>.",
  },
};

/** The observation after a reply that named no legal action. */
export const REFUSAL = "That was not a legal action between <action> and </action>.";

/** The longest list of actions that is shown in tags, which cost six tokens an action. */
const MAX_TAGGED_ACTIONS = 12;

/** Lists the legal actions. `free` mode shows them in tags, which a small model needs to copy. */
export function listActions(turn: Turn, mode: Config["mode"]): string {
  const all = listChoices(turn);
  return mode === "free" && all.length <= MAX_TAGGED_ACTIONS
    ? ["Actions:", ...all.map((action) => `<action>${action}</action>`)].join("\n")
    : `Actions: ${all.join(" | ")}`;
}

/** Returns the text in the last pair of tags. Tags inside the model's thinking do not count. */
export function tagged(reply: string, tag: "action" | "remark"): string | undefined {
  const answer = reply.split("</think>").at(-1)!.split("<think>")[0];
  const end = answer.lastIndexOf(`</${tag}>`), start = answer.lastIndexOf(`<${tag}>`, end);
  return end < 0 || start < 0 ? undefined : answer.slice(start + tag.length + 2, end).trim();
}

/** Returns the action that some text names, whatever its case and spacing. */
export function actionNamed(turn: Turn, text: string): string | undefined {
  if (isLegal(turn, text)) return text;
  const plain = (action: string): string => action.toLowerCase().replace(/\s+/g, " ").trim();
  const wanted = plain(text);
  return turn.actions.find((action) => plain(action) === wanted) ??
    (turn.numbers && readNumbers(turn.numbers, text)) ??
    (isLegal(turn, wanted) ? wanted : turn.lenient ? text : undefined);
}
