/** What a pretrained model is told beside the environment's text, and how its free replies are read. */

import type { Turn } from "../../envs/environment.ts";
import { readNumbers } from "../../envs/numeric_actions.ts";
import { listChoices } from "../../envs/turns.ts";
import type { Config } from "../config/schema.ts";
import { isLegal } from "./action_trie.ts";

type Mode = Config["mode"];
type Tag = "action" | "remark";

export const INSTRUCTIONS: Record<Mode, { act: string; reflect: string }> = {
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

/** Why a reply is invalid: it reached its limit first, it has no tags, or its action is not legal. */
export type Fault = "cutOff" | "untagged" | "illegal";

/** Free text as a model wrote it. */
export interface Written {
  text: string;
  /** Whether it reached its limit of tokens before its end. */
  isCutOff: boolean;
}

/** What a reply says, and what later turns see of it. */
export interface Reading {
  /** The action, or the reflection. */
  text: string;
  kept: string;
  fault?: Fault;
}

/** The system message. */
export function openingText({ rules, mode }: { rules: string; mode: Mode }, task: string): string {
  return [rules, INSTRUCTIONS[mode].act, task].filter(Boolean).join("\n\n").trim();
}

/** The line that opens each attempt after the first. */
export function announceAttempt(attempt: number | string): string {
  return `Attempt ${attempt}.`;
}

/** The question that a reflection answers, where the attempt itself is no longer shown. */
export function askToRecall(attempt: number | string): string {
  return `What did you learn from attempt ${attempt}?`;
}

/** The longest list of actions that is shown in tags, which cost six tokens an action. */
export const MAX_TAGGED_ACTIONS = 12;

/** Lists the legal actions. `free` mode shows them in tags, which a small model needs to copy. */
export function listActions(turn: Turn, mode: Mode): string {
  const all = listChoices(turn);
  if (all.length === 0) return "";
  return mode === "free" && all.length <= MAX_TAGGED_ACTIONS
    ? ["Actions:", ...all.map((action) => inTags(action, "action"))].join("\n")
    : `Actions: ${all.join(" | ")}`;
}

export function inTags(text: string, tag: Tag): string {
  return `<${tag}>${text}</${tag}>`;
}

/** Returns the text in the last pair of tags. Tags inside the model's thinking do not count. */
export function tagged(reply: string, tag: Tag): string | undefined {
  const answer = reply.split("</think>").at(-1)!.split("<think>")[0];
  const end = answer.lastIndexOf(`</${tag}>`), start = answer.lastIndexOf(`<${tag}>`, end);
  return end < 0 || start < 0 ? undefined : answer.slice(start + tag.length + 2, end).trim();
}

/** Returns the action that some text names, whatever its case and spacing. */
export function actionNamed(turn: Turn, text: string): string | undefined {
  if (isLegal(turn, text)) return text;
  const plain = (action: string): string => action.toLowerCase().replace(/\s+/g, " ").trim();
  const wanted = plain(text);
  const tight = (action: string): string => plain(action).replace(/ ?, ?/g, ",");
  return turn.actions.find((action) => plain(action) === wanted) ??
    turn.actions.find((action) => tight(action) === tight(text)) ??
    (turn.numbers && readNumbers(turn.numbers, text)) ??
    (isLegal(turn, wanted) ? wanted : turn.lenient ? text : undefined);
}

export function readMove(turn: Turn, { text: reply, isCutOff }: Written, mode: Mode): Reading {
  const named = tagged(reply, "action") ?? (mode === "free" ? undefined : reply.trim());
  const action = named ? actionNamed(turn, named) : undefined, text = action ?? named ?? "";
  const kept = mode === "free" ? inTags(text, "action") : text;
  if (action !== undefined) return { text, kept };
  return { text, kept, fault: named !== undefined ? "illegal" : isCutOff ? "cutOff" : "untagged" };
}

export function readReflection({ text: reply, isCutOff }: Written, mode: Mode): Reading {
  const remark = mode === "free" ? tagged(reply, "remark") : reply, text = remark ?? "";
  const reading = { text, kept: keptReflection(text, mode) };
  if (mode === "free" ? remark !== undefined : !isCutOff) return reading;
  return { ...reading, fault: isCutOff ? "cutOff" : "untagged" };
}

/** A reflection as later turns see it. */
export function keptReflection(text: string, mode: Mode): string {
  return mode === "free" ? inTags(text, "remark") : text;
}
