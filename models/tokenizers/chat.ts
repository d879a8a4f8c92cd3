/** A pretrained model's `tokenizer.json` and chat template. Only the template writes control tokens. */

import { join } from "node:path";
import { Tokenizer } from "npm:@huggingface/tokenizers@0.2.0";
import { z } from "npm:zod@4.6.7";
import { memoize } from "../../util/cache.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { exists, readJson, readUtf8 } from "../../util/fs.ts";
import { parseJson } from "../../util/schema.ts";
import { splitTemplate, type TemplateSegments } from "./chat_template.ts";
import type { TextTokenizer } from "./word.ts";

const MAX_TOKENIZER_BYTES = 64 * 2 ** 20;

const addedToken = z.looseObject({
  id: z.int().nonnegative(),
  content: z.string().min(1),
  special: z.boolean().default(false),
});
const tokenizerSchema = z.looseObject({ added_tokens: z.array(addedToken).default([]) });

const namedToken = z.union([z.string(), z.object({ content: z.string() })]).nullish()
  .transform((token) => typeof token === "string" ? token : token?.content);
const settingsSchema = z.object({
  chat_template: z.union([
    z.string(),
    z.array(z.object({ name: z.string(), template: z.string() }))
      .transform((all) => all.find(({ name }) => name === "default")?.template),
  ]).nullish(),
  bos_token: namedToken,
  eos_token: namedToken,
});

/** The template's text between two messages. Its ends stay text, to be encoded with the messages. */
export interface TemplateSegment {
  /** The text before the first control token. */
  head: string;
  /** The tokens from the first control token to the last. */
  tokens: readonly number[];
  /** The text after the last control token. */
  tail: string;
}

export class ChatTokenizer implements TextTokenizer {
  readonly segments: Readonly<Record<keyof TemplateSegments, TemplateSegment>>;
  /** The tokens that end a reply. The first is the template's own. */
  readonly ends: readonly number[];
  /** One more than the highest id. */
  readonly size: number;
  /** A tokenizer without the control tokens, so that no text can spell one. */
  readonly #plain: Tokenizer;
  readonly #controls: Map<number, string>;

  constructor(
    json: z.infer<typeof tokenizerSchema>,
    segments: TemplateSegments,
    endTokens: readonly (number | string)[],
  ) {
    const isControl = ({ special, content }: z.infer<typeof addedToken>): boolean =>
      special || /^<.+>$/.test(content);
    const ordinary = json.added_tokens.filter((token) => !isControl(token));
    this.#plain = new Tokenizer({ ...json, added_tokens: ordinary }, {});
    this.#controls = new Map(
      json.added_tokens.filter(isControl).map(({ id, content }) => [id, content]),
    );
    this.size = [...this.#plain.get_vocab().values(), ...this.#controls.keys()]
      .reduce((size, id) => Math.max(size, id + 1), 0);
    const ids = new Map(Array.from(this.#controls, ([id, content]) => [content, id]));
    this.segments = {
      start: this.#encodeSegment(segments.start, ids),
      firstUser: this.#encodeSegment(segments.firstUser, ids),
      pastReply: this.#encodeSegment(segments.pastReply, ids),
      nextUser: this.#encodeSegment(segments.nextUser, ids),
      newReply: this.#encodeSegment(segments.newReply, ids),
    };
    const named = endTokens.flatMap((end) => typeof end === "number" ? end : ids.get(end) ?? []);
    this.ends = [...new Set([...this.segments.nextUser.tokens.slice(0, 1), ...named])];
    if (this.ends.length === 0) throw new Error("it names no token that ends a reply");
  }

  #encodeSegment(text: string, ids: ReadonlyMap<string, number>): TemplateSegment {
    const present = [...ids.keys()].filter((content) => text.includes(content))
      .sort((a, b) => b.length - a.length);
    if (present.length === 0) return { head: text, tokens: [], tail: "" };
    const parts = text.split(new RegExp(`(${present.map(RegExp.escape).join("|")})`));
    const tokens = parts.slice(1, -1).flatMap((part) => ids.get(part) ?? this.encode(part));
    return { head: parts[0], tokens, tail: parts.at(-1)! };
  }

  readonly encode: (text: string) => readonly number[] = memoize((text) =>
    this.escapeSpecialTokens(this.#plain.encode(text, { add_special_tokens: false }).ids)
  );

  /** Spells out each control token, so that a model's own text cannot forge a turn either. */
  escapeSpecialTokens(ids: readonly number[]): number[] {
    return ids.flatMap((id) => {
      const control = this.#controls.get(id);
      if (control === undefined) return id;
      return [...control].flatMap((letter) =>
        this.#plain.encode(letter, { add_special_tokens: false }).ids
      );
    });
  }

  /** Encodes a message together with the template's text around it, as the whole chat would be. */
  encodeBetween(before: TemplateSegment, text: string, after: TemplateSegment): number[] {
    return [...this.encode(before.tail + text + after.head), ...after.tokens];
  }

  decode(ids: readonly number[]): string {
    let text = "", run: number[] = [];
    const flush = (): void => {
      if (run.length > 0) text += this.#plain.decode(run, { clean_up_tokenization_spaces: false });
      run = [];
    };
    for (const id of ids) {
      if (this.#controls.has(id)) {
        flush();
        text += this.#controls.get(id);
        // A model's vocabulary is often padded with ids that have no text.
      } else if (this.#plain.id_to_token(id) !== undefined) run.push(id);
    }
    flush();
    return text;
  }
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
  const settings = join(folder, "tokenizer_config.json");
  const { chat_template, ...named } = await exists(settings)
    ? await readJson(settingsSchema, settings)
    : settingsSchema.parse({});
  const own = join(folder, "chat_template.jinja");
  const template = await exists(own) ? await readUtf8(own) : chat_template;
  if (!template) {
    throw new InputError(`${name} has no chat template: use the model's instruction-tuned version`);
  }
  if (thinking && !template.includes("think")) {
    throw new InputError(`thinking is set, but the chat template of ${name} has no such mode`);
  }
  const segments = splitTemplate(template, { ...named, enable_thinking: thinking }, name);

  const path = join(folder, "tokenizer.json");
  const json = parseJson(tokenizerSchema, await readUtf8(path, MAX_TOKENIZER_BYTES), path);
  try {
    return new ChatTokenizer(json, segments, [...endTokens, named.eos_token ?? []].flat());
  } catch (error) {
    throw new InputError(`cannot use ${path}: ${messageOf(error)}`, { cause: error });
  }
}
