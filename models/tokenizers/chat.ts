/** A pretrained model's `tokenizer.json` and chat template. Only the template writes control tokens. */

import { join } from "node:path";
import { Tokenizer } from "npm:@huggingface/tokenizers@0.2.0";
import { z } from "npm:zod@4.6.7";
import { InputError, messageOf } from "../../util/errors.ts";
import { exists, readBytes, readJson, readText } from "../../util/fs.ts";
import { parseJson } from "../../util/schema.ts";
import { splitTemplate, type TemplateSegments } from "./chat_template.ts";
import { memoize, type TextTokenizer } from "./word.ts";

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

/** A piece of the template: control tokens, with the plain text that touches its neighbours apart. */
export interface TemplateSegment {
  head: string;
  tokens: readonly number[];
  tail: string;
}

export class ChatTokenizer implements TextTokenizer {
  readonly joints: Readonly<Record<keyof TemplateSegments, TemplateSegment>>;
  /** Each ends a reply. The first is the template's own. */
  readonly ends: readonly number[];
  /** One more than the highest id. */
  readonly size: number;
  /** Knows no control token, so no text can spell one. */
  readonly #plain: Tokenizer;
  readonly #controls: Map<number, string>;

  constructor(
    json: z.infer<typeof tokenizerSchema>,
    joints: TemplateSegments,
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
    this.joints = {
      start: this.#joint(joints.start, ids),
      firstUser: this.#joint(joints.firstUser, ids),
      pastReply: this.#joint(joints.pastReply, ids),
      nextUser: this.#joint(joints.nextUser, ids),
      newReply: this.#joint(joints.newReply, ids),
    };
    const named = endTokens.flatMap((end) => typeof end === "number" ? end : ids.get(end) ?? []);
    this.ends = [...new Set([...this.joints.nextUser.tokens.slice(0, 1), ...named])];
    if (this.ends.length === 0) throw new Error("it names no token that ends a reply");
  }

  #joint(text: string, ids: ReadonlyMap<string, number>): TemplateSegment {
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

  /** A message as the whole chat would encode it: together with the template's text around it. */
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

/** `endTokens` are those that the model's config names. */
export async function loadChatTokenizer(
  folder: string,
  { thinking, endTokens }: { thinking: boolean; endTokens: readonly number[] },
): Promise<ChatTokenizer> {
  const { chat_template, ...named } = await readJson(
    settingsSchema,
    join(folder, "tokenizer_config.json"),
  );
  const own = join(folder, "chat_template.jinja");
  const template = await exists(own) ? await readText(own) : chat_template;
  if (!template) {
    throw new InputError(`${folder} has no chat template: use the model's instruction-tuned twin`);
  }
  if (thinking && !template.includes("think")) {
    throw new InputError(`thinking is set, but the chat template of ${folder} has no such mode`);
  }
  const joints = splitTemplate(template, { ...named, enable_thinking: thinking }, folder);

  const path = join(folder, "tokenizer.json");
  const text = new TextDecoder().decode(await readBytes(path, MAX_TOKENIZER_BYTES));
  const json = parseJson(tokenizerSchema, text, path);
  try {
    return new ChatTokenizer(json, joints, [...endTokens, named.eos_token ?? []].flat());
  } catch (error) {
    throw new InputError(`cannot use ${path}: ${messageOf(error)}`, { cause: error });
  }
}
