/** An exported agent's prompts: as data for agent.py, and as an example for people. */

import type { ChatTokenizer } from "../../../models/tokenizers/chat.ts";
import { type Message, withoutSystemRole } from "../../../models/tokenizers/chat_template.ts";
import type { Config } from "../../config/schema.ts";
import { Conversation } from "../../rollout/conversation.ts";
import * as prompts from "../../rollout/prompts.ts";

/** What an agent's prompts depend on. */
export interface PromptSource {
  config: Config;
  rules: string;
  tokenizer: ChatTokenizer;
}

/** The contents of agent.json. In its texts, `{}` stands for an attempt's number. */
export function describePrompts({ config, rules, tokenizer }: PromptSource): object {
  const { mode, memory, maxInvalid, replyTokens, reflection } = config;
  return {
    mode,
    memory,
    system: prompts.openingText({ rules, mode }, ""),
    reflect: prompts.INSTRUCTIONS[mode].reflect,
    attempt: prompts.announceAttempt("{}"),
    recall: prompts.askToRecall("{}"),
    refusal: prompts.REFUSAL,
    maxTaggedActions: prompts.MAX_TAGGED_ACTIONS,
    maxInvalid,
    replyTokens,
    reflectionTokens: reflection.maxTokens,
    hasSystemRole: tokenizer.template.hasSystemRole,
    opensThinking: tokenizer.opensThinking,
    replyLead: tokenizer.replyLead,
  };
}

/** Plays two moves, a reflection and one more move with placeholders, and lists the prompts that differ. */
export function listExampleChats(
  { config, rules, tokenizer }: PromptSource,
): (readonly Message[])[] {
  const { mode } = config, chats: (readonly Message[])[] = [];
  const conversation = new Conversation({ ...config, rules }, () => 0);
  const move = (observation: string): void => {
    const turn = { task: "{task}", observation, actions: ["{action 1}", "{action 2}"] };
    chats.push(conversation.prompt(turn, 0));
    conversation.answer(mode === "free" ? prompts.inTags("{action}", "action") : "{action}");
  };
  move("{first observation}");
  move("{next observation}");
  conversation.conclude({ observation: "{outcome}", reward: 0, won: false });
  if (conversation.reflects) {
    chats.push(conversation.reflectionPrompt(0));
    conversation.remember(prompts.keptReflection("{reflection}", mode));
  }
  if (config.memory !== "none") move("{first observation}");
  // A chat that the next one continues shows nothing of its own.
  return chats.filter((chat, index) => !chats[index + 1]?.includes(chat.at(-1)!))
    .map((chat) => tokenizer.template.hasSystemRole ? chat : withoutSystemRole(chat));
}
