/**
 * A model's chat template, reduced to the text that it puts between messages. A transcript then grows
 * message by message, and no message's text ever passes through the template.
 */

import { Template } from "npm:@huggingface/jinja@0.5.13";
import { InputError, messageOf } from "../../util/errors.ts";

/** A chat is `start` rules `firstUser` text `pastReply` reply `nextUser` text … `newReply`. */
export interface TemplateSegments {
  start: string;
  firstUser: string;
  /** The text before a reply that later messages follow. Some templates word it unlike `newReply`. */
  pastReply: string;
  nextUser: string;
  /** The text before the reply that is about to be sampled. */
  newReply: string;
}

/** A placeholder for each message's text, at which the rendered chat is split. */
const MARK = "\ue000";
/** A fixed date for templates that would print today's, as Llama 3's does, so that runs repeat. */
const DATE = "26 Jul 2024";

export function splitTemplate(
  template: string,
  variables: Readonly<Record<string, unknown>>,
  source: string,
): TemplateSegments {
  const split = (roles: readonly string[]): string[] => {
    const pieces = new Template(template).render({
      ...variables,
      date_string: DATE,
      messages: roles.map((role) => ({ role, content: MARK })),
      add_generation_prompt: true,
    }).split(MARK);
    if (pieces.length !== roles.length + 1) throw new Error("it does not show each message once");
    return pieces;
  };
  const turns = ["user", "assistant", "user", "assistant", "user"];
  let pieces: string[];
  try {
    pieces = split(["system", ...turns]);
  } catch {
    // Without a system role, the rules open the first message.
    try {
      pieces = split(turns).toSpliced(1, 0, "\n\n");
    } catch (error) {
      throw new InputError(`${source}: cannot use the chat template: ${messageOf(error)}`);
    }
  }
  const [start, firstUser, pastReply, nextUser, secondReply, thirdUser, newReply] = pieces;
  if (secondReply !== pastReply || thirdUser !== nextUser) {
    throw new InputError(`${source}: the chat template words each turn differently`);
  }
  return { start, firstUser, pastReply, nextUser, newReply };
}
