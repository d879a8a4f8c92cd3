/**
 * A pretrained model's tokenizer with its chat template. A chat gets the ids that transformers gives
 * it, except that only the template writes control tokens: in a message they stay text.
 */

import { Tokenizer } from "npm:@huggingface/tokenizers@0.2.0";
import { memoize } from "../../util/cache.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { type AddedToken, readTokenizer, type TokenizerDefinition } from "./chat_files.ts";
import { type ChatTemplate, listSegments, type Message, parseTemplate } from "./chat_template.ts";
import type { TextTokenizer } from "./word.ts";

/** The tags of `free` mode. Messages hold them, so they are never control tokens. */
const REPLY_TAG = /^<\/?(action|remark)>$/;

/** A shortest chat, after which any reply is encoded as it would be after any other. */
const ANY_CHAT: Message[] = [{ role: "system", content: "a" }, { role: "user", content: "b" }];

/** Texts, with the text of an added token between each two. */
type Parts = string[];

export class ChatTokenizer implements TextTokenizer {
  /** The tokens that end a reply. The first is the template's own. */
  readonly ends: readonly number[];
  /** One more than the highest id that a chat or a reply's end can have. */
  readonly size: number;
  /** The tokens that only the template may write. */
  readonly controls: ReadonlyMap<number, AddedToken>;
  /** The control tokens that the template does write. */
  readonly templateTokens: readonly AddedToken[];
  /** Whether the template starts each reply inside `<think>`. */
  readonly opensThinking: boolean;
  /** White space that the template puts before a past reply, and that a new one must write itself. */
  readonly replyLead: string;
  readonly #added: ReadonlyMap<string, AddedToken>;
  readonly #splitAtControls: (text: string) => Parts;
  readonly #splitAtOthers: (text: string) => Parts;
  /** Encodes text that holds no added token. */
  readonly #plain: Tokenizer;

  constructor(
    readonly definition: TokenizerDefinition,
    readonly template: ChatTemplate,
    endTokens: readonly number[],
  ) {
    const { added, named } = definition, { pastReply, nextUser, newReply } = template.segments;
    const { true: controls = [], false: others = [] } = Object.groupBy(
      added,
      (token) => `${endTokens.includes(token.id) || isControl(token, template)}` as const,
    );
    this.controls = new Map(controls.map((token) => [token.id, token]));
    this.#added = new Map(added.map((token) => [token.content, token]));
    this.#splitAtControls = memoize(splitter(controls));
    this.#splitAtOthers = splitter(others);
    this.#plain = createPlainTokenizer(definition, others);

    const controlsIn = (text: string): AddedToken[] =>
      this.#splitAtControls(text).flatMap((part, at) => at % 2 ? this.#added.get(part)! : []);
    this.templateTokens = Object.values(template.segments).flatMap(controlsIn);
    checkNormalized(definition, [...others, ...this.templateTokens]);
    const closing = controlsIn(nextUser).at(0), eos = this.#added.get(named.eos_token);
    this.ends = [...new Set([closing?.id ?? [], endTokens, eos?.id ?? []].flat())];
    if (this.ends.length === 0) throw new Error("it names no token that ends a reply");
    this.size = [...this.#plain.get_vocab().values(), ...this.ends]
      .concat(this.templateTokens.map(({ id }) => id))
      .reduce((size, id) => Math.max(size, id + 1), 0);
    this.opensThinking = newReply.lastIndexOf("<think>") > newReply.lastIndexOf("</think>");
    const rest = pastReply.startsWith(newReply) ? pastReply.slice(newReply.length) : "";
    this.replyLead = rest.trim() === "" ? rest : "";
  }

  /** Encodes a system message, then a user's and the model's in turn, and the start of a new reply. */
  encodeChat(messages: readonly Message[], reply = ""): number[] {
    const parts: Parts = [""];
    listSegments(this.template.segments, messages.length).forEach((segment, index) => {
      const [head, ...rest] = this.#splitAtControls(segment);
      parts.push(parts.pop() + head, ...rest);
      parts.push(parts.pop() + (messages[index]?.content ?? reply));
    });
    return this.#encodeParts(parts, true);
  }

  /** Encodes text that continues other text, so with no prefix space. */
  readonly encode: (text: string) => readonly number[] = memoize((text) =>
    this.#encodeParts([text], false)
  );

  /** Encodes text as the tokens with which a reply would start. */
  readonly encodeReply: (text: string) => readonly number[] = memoize((text) => {
    const prompt = this.encodeChat(ANY_CHAT);
    const whole = this.encodeChat(ANY_CHAT, this.replyLead + text);
    // The text may merge with the prompt's last token, which a model has no way to take back.
    const isPromptKept = prompt.every((id, index) => whole[index] === id);
    return isPromptKept ? whole.slice(prompt.length) : this.encode(text);
  });

  decode(ids: readonly number[]): string {
    let text = "", run: number[] = [];
    const flush = (): void => {
      if (run.length > 0) text += this.#plain.decode(run, { clean_up_tokenization_spaces: false });
      run = [];
    };
    for (const id of ids) {
      if (this.controls.has(id)) {
        flush();
        text += this.controls.get(id)!.content;
        // A model's vocabulary is often padded with ids that have no text.
      } else if (this.#plain.id_to_token(id) !== undefined) run.push(id);
    }
    flush();
    return text;
  }

  #encodeParts(controlled: Parts, startsChat: boolean): number[] {
    const parts = controlled.flatMap((part, at) => at % 2 ? part : this.#splitAtOthers(part));
    const ids: number[] = [];
    for (let at = 0; at < parts.length; at += 2) {
      const [before, after] = [this.#added.get(parts[at - 1]), this.#added.get(parts[at + 1])];
      let text = parts[at];
      if (before?.rstrip) text = text.trimStart();
      if (after?.lstrip) text = text.trimEnd();
      if (text && (before || startsChat) && this.#needsSpace(text, !before)) text = ` ${text}`;
      for (const id of this.#encodePlain(text)) ids.push(id);
      if (after) ids.push(after.id);
    }
    return ids;
  }

  #needsSpace(text: string, isFirst: boolean): boolean {
    const { prefixSpace, preTokenizers } = this.definition;
    if (prefixSpace === "always") return true;
    const isSpaced = text[0] === " " || text[0] === preTokenizers[0]?.replacement;
    return !isSpaced && (prefixSpace === "unspaced" || (prefixSpace === "first" && isFirst));
  }

  /** A control token that is also in the vocabulary may come of merges, and is then spelled out. */
  readonly #encodePlain = memoize((text): number[] => {
    const encode = (text: string): number[] =>
      this.#plain.encode(text, { add_special_tokens: false }).ids;
    return encode(text).flatMap((id) => {
      const control = this.controls.get(id);
      return control ? [...control.content].flatMap(encode) : id;
    });
  });
}

/** Encodes text as the start of a reply. Only in a chat does that differ from other text. */
export function encodeReply(tokenizer: TextTokenizer, text: string): readonly number[] {
  return tokenizer instanceof ChatTokenizer ? tokenizer.encodeReply(text) : tokenizer.encode(text);
}

/** Whether a token structures a chat: it is special, or it is a tag that the template knows. */
function isControl({ content, special }: AddedToken, { source, segments }: ChatTemplate): boolean {
  if (REPLY_TAG.test(content)) return false;
  return special || (/^(<.+>|\[.+\])$/.test(content) &&
    [source, ...Object.values(segments)].some((text) => text.includes(content)));
}

/** Returns a function that splits a text at some tokens, the longest first. */
function splitter(tokens: readonly AddedToken[]): (text: string) => Parts {
  if (tokens.length === 0) return (text) => [text];
  const texts = tokens.map(({ content }) => content).sort((a, b) => b.length - a.length);
  const pattern = new RegExp(`(${texts.map(RegExp.escape).join("|")})`);
  return (text) => text.split(pattern);
}

function createPlainTokenizer(
  { normalizers, preTokenizers, model, decoder }: TokenizerDefinition,
  added: readonly AddedToken[],
): Tokenizer {
  return new Tokenizer({
    added_tokens: added,
    normalizer: { type: "Sequence", normalizers },
    pre_tokenizer: { type: "Sequence", pretokenizers: preTokenizers },
    model,
    post_processor: null,
    decoder,
  }, {});
}

/** Refuses a token that a `Prepend` normalizer changes, as transformers finds it only after a space. */
function checkNormalized({ prefixSpace }: TokenizerDefinition, used: readonly AddedToken[]): void {
  const token = used.find(({ special, normalized = !special }) => normalized);
  if (prefixSpace !== "always" || !token) return;
  throw new Error(`${token.content} is "normalized", which is not supported with Prepend`);
}

/** Loads a tokenizer. `endTokens` are those of the model's config, and errors call the model `name`. */
export async function loadChatTokenizer(
  folder: string,
  { thinking, endTokens, name = folder }: {
    thinking: boolean;
    endTokens: readonly number[];
    name?: string;
  },
): Promise<ChatTokenizer> {
  const definition = await readTokenizer(folder, name), { template, named } = definition;
  if (!template) {
    throw new InputError(`${name} has no chat template: use the model's instruction-tuned version`);
  }
  if (thinking && !template.includes("think")) {
    throw new InputError(`thinking is set, but the chat template of ${name} has no such mode`);
  }
  const parsed = parseTemplate(template, { tokens: named, thinking, name });
  try {
    return new ChatTokenizer(definition, parsed, endTokens);
  } catch (error) {
    throw new InputError(`cannot use the tokenizer of ${name}: ${messageOf(error)}`, {
      cause: error,
    });
  }
}
