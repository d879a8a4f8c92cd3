/** Demonstrations that were saved as chats: OpenAI's `messages`, or ShareGPT's `conversations`. */

import { z } from "npm:zod@4.6.7";
import type { Turn } from "../../envs/environment.ts";
import { InputError } from "../../util/errors.ts";
import { validate } from "../../util/schema.ts";
import type { Config } from "../config/schema.ts";
import { INSTRUCTIONS, inTags, keptReflection, tagged } from "../rollout/prompts.ts";

/** A reply in a chat, with the turn that it answers. The turn lists no actions. */
export interface Exchange {
  turn: Turn;
  /** The text to imitate. It is absent if the file marks the reply as not for training. */
  taught?: string;
  /** What later turns see of the reply. */
  kept: string;
}

type Mode = Config["mode"];

const ROLES = {
  ...{ system: "system", developer: "system", assistant: "assistant", gpt: "assistant" },
  ...{ user: "user", human: "user", tool: "user", observation: "user" },
} as const;

const roleSchema = z.string().trim().toLowerCase()
  .pipe(z.enum(Object.keys(ROLES) as (keyof typeof ROLES)[])).transform((role) => ROLES[role]);
const contentSchema = z.union([
  z.string(),
  z.array(z.object({ text: z.string() })).transform((parts) =>
    parts.map(({ text }) => text).join("")
  ),
], "expected text");

/** Data sets mix the two forms' names, and switch training off with `weight: 0` or `loss: false`. */
const messageSchema = z.looseObject({})
  .transform(({ role, from, content, value, weight, loss }): unknown => ({
    role: role ?? from,
    content: content ?? value,
    isTaught: weight !== 0 && loss !== false,
  }))
  .pipe(z.object({ role: roleSchema, content: contentSchema, isTaught: z.boolean() }));

const chatSchema = z.object({
  messages: z.array(messageSchema).nullish(),
  conversations: z.array(messageSchema).nullish(),
});

/** ReAct's way to end a reply. */
const ACTION_LINE = /^[ \t]*action:(.+)$/im;

export function isChat(record: object): boolean {
  return "messages" in record || "conversations" in record;
}

/** Reads a chat. Its system message, less the environment's own rules, becomes the task. */
export function parseChat(
  record: object,
  { rules, mode }: { rules: string; mode: Mode },
  source: string,
): Exchange[] {
  const { messages, conversations } = validate(chatSchema, record, source);
  const chat = messages ?? conversations ?? [], exchanges: Exchange[] = [], heard: string[] = [];
  const system = chat.filter(({ role }) => role === "system").map(({ content }) => content);
  const task = [rules, INSTRUCTIONS.choose.act, INSTRUCTIONS.free.act]
    .reduce((text, known) => text.replace(known, ""), system.join("\n")).trim();
  for (const [index, { role, content, isTaught }] of chat.entries()) {
    if (role === "user") heard.push(content);
    if (role !== "assistant") continue;
    const reply = isTaught ? restateReply(content.trim(), mode) : { kept: content };
    if (!reply) {
      throw new InputError(
        `${source}: message ${
          index + 1
        } names no action. Give the action alone, between <action> ` +
          'and </action>, or on a line that starts with "Action:"',
      );
    }
    exchanges.push({
      turn: { task, observation: heard.splice(0).join("\n"), actions: [] },
      ...reply,
    });
  }
  return exchanges;
}

/** Words a reply as the mode wants it, with its reasoning in `free` mode. Undefined if it has no action. */
function restateReply(reply: string, mode: Mode): Omit<Exchange, "turn"> | undefined {
  const withText = (kept: string, whole: string): Omit<Exchange, "turn"> => (
    { kept, taught: mode === "free" ? whole : kept }
  );
  const keptAction = (text: string): string => mode === "free" ? inTags(text, "action") : text;
  const action = tagged(reply, "action"), remark = tagged(reply, "remark");
  if (action) return withText(keptAction(action), reply);
  if (remark) return withText(keptReflection(remark, mode), reply);

  const line = ACTION_LINE.exec(reply), isBare = /^.+$/.test(reply) && !/<\/?action>/.test(reply);
  const kept = (line?.[1] ?? (isBare ? reply : "")).trim();
  if (!kept) return undefined;
  return withText(keptAction(kept), reply.slice(0, line?.index ?? 0) + keptAction(kept));
}
