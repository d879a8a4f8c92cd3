/**
 * A model's chat template, reduced to the text that it puts between messages. So no message's text
 * ever passes through the template, and a template that would change that text is refused.
 */

import { Template } from "npm:@huggingface/jinja@0.5.13";
import { InputError, messageOf } from "../../util/errors.ts";

/** One message of a chat. */
export interface Message {
  /** Who speaks. */
  role: "system" | "user" | "assistant";
  /** What they say. */
  content: string;
}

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

export interface ChatTemplate {
  /** Jinja that gives the same text in any program and on any day. */
  source: string;
  segments: TemplateSegments;
  /** Without a system role, the rules open the first user message. */
  hasSystemRole: boolean;
}

/** The day that a template prints in place of today, by `strftime`'s codes, so that runs repeat. */
const DATE: Record<string, string> = {
  ...{ Y: "2024", y: "24", m: "07", B: "July", b: "Jul", d: "26", A: "Friday", a: "Fri" },
  ...{ H: "00", M: "00", S: "00" },
};
const PIN_COMMENT = "{# As in training. #}";
/** Chats of up to this many user messages are compared with the template's own text. */
const CHECKED_TURNS = 4;

/** Reads a template. `tokens` are the variables such as `bos_token`, and errors call the model `name`. */
export function parseTemplate(
  original: string,
  { tokens, thinking, name }: { tokens: Record<string, string>; thinking: boolean; name: string },
): ChatTemplate {
  const source = pinVariables(fixDate(original.replace(/\r\n?/g, "\n")), {
    enable_thinking: thinking,
    date_string: formatDate("%d %b %Y"),
  });
  const split = (hasSystemRole: boolean): ChatTemplate => {
    const template = new Template(source);
    const variables = { ...tokens, tools: null, documents: null, add_generation_prompt: true };
    const render = (chat: Message[]): string =>
      template.render({ ...variables, messages: hasSystemRole ? chat : withoutSystemRole(chat) });
    return { source, segments: findSegments(render), hasSystemRole };
  };
  try {
    return split(true);
  } catch {
    try {
      return split(false);
    } catch (error) {
      throw new InputError(`${name}: cannot use the chat template: ${messageOf(error)}`);
    }
  }
}

/** Sets the variables that a template mentions on its first line, in place of an earlier such line. */
export function pinVariables(source: string, variables: Record<string, string | boolean>): string {
  const body = source.startsWith(PIN_COMMENT) ? source.slice(source.indexOf("\n") + 1) : source;
  const earlier = source.slice(0, source.length - body.length).match(/\{% set .*? %\}/g) ?? [];
  const statements = [
    ...earlier.filter((statement) => !Object.hasOwn(variables, statement.split(" ")[2])),
    ...Object.entries(variables).filter(([key]) => body.includes(key))
      .map(([key, value]) => `{% set ${key} = ${JSON.stringify(value)} %}`),
  ];
  return statements.length > 0 ? `${PIN_COMMENT}${statements.join("")}\n${body}` : body;
}

function formatDate(format: string): string {
  return format.replace(/%-?(\w)/g, (code, letter) => DATE[letter] ?? code);
}

function fixDate(source: string): string {
  return source.replace(
    /strftime_now\(\s*("[^"]*"|'[^']*')\s*\)/g,
    (_, quoted) => formatDate(quoted),
  );
}

/** Moves a chat's system message to the start of its first user message. */
export function withoutSystemRole([system, first, ...rest]: readonly Message[]): Message[] {
  return [{ role: "user", content: `${system.content}\n\n${first.content}` }, ...rest];
}

/** Lists the text before each of a chat's `count` messages, and then the text before the new reply. */
export function listSegments(segments: TemplateSegments, count: number): string[] {
  const { start, firstUser, pastReply, nextUser, newReply } = segments;
  const later = Array.from({ length: count - 2 }, (_, index) => index % 2 ? nextUser : pastReply);
  return [start, firstUser, ...later, newReply];
}

/** Makes a chat whose texts show whether a template escapes, replaces or reorders anything. */
function sampleChat(turns: number): Message[] {
  return Array.from({ length: 2 * turns }, (_, index) => ({
    role: index === 0 ? "system" : index % 2 ? "user" : "assistant",
    content: `\ue000${index} "It's"  <a> & é\n\n\tB\\${index}\ue001`,
  }));
}

function findSegments(render: (chat: Message[]) => string): TemplateSegments {
  const pieces = render(sampleChat(2)).split(/\ue000[^]*?\ue001/);
  if (pieces.length !== 5) throw new Error("it does not show each message once");
  const [start, firstUser, pastReply, nextUser, newReply] = pieces;
  const segments = { start, firstUser, pastReply, nextUser, newReply };
  for (let turns = 1; turns <= CHECKED_TURNS; turns++) {
    const chat = sampleChat(turns), rendered = render(chat);
    if (chat.some(({ content }) => !rendered.includes(content))) {
      throw new Error("it changes or drops the text of a message");
    }
    const joined = listSegments(segments, chat.length)
      .map((segment, index) => segment + (chat[index]?.content ?? "")).join("");
    if (joined !== rendered) throw new Error("it words each turn differently");
  }
  return segments;
}
