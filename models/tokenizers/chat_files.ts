/**
 * Reads a model's tokenizer from all the files that transformers 5 reads it from. `tokenizer.json` is
 * not the last word: a tokenizer's class may replace its steps, and three other files add tokens.
 */

import { join } from "node:path";
import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { exists, readJson, readUtf8 } from "../../util/fs.ts";
import { parseJson, validate } from "../../util/schema.ts";
import { only } from "../hf/config.ts";
import * as files from "../hf/files.ts";
import {
  listSteps,
  METASPACE,
  parsePipeline,
  type Pipeline,
  type PipelineJson,
  pipelineSchema,
  splitStep,
  WORD_PATTERNS,
} from "./chat_pipeline.ts";

const MAX_TOKENIZER_BYTES = 64 * 2 ** 20;

/** A token that is found in a text before the rest is cut into pieces. */
export interface AddedToken extends z.infer<typeof tokenSchema> {
  id: number;
}

/** A tokenizer as transformers builds it. */
export interface TokenizerDefinition extends Pipeline {
  /** Its class in transformers. */
  className: string;
  added: AddedToken[];
  /** The texts of `bos_token`, `eos_token` and the like. */
  named: Record<string, string>;
  /** The chat template's source, if there is one. */
  template?: string;
}

const tokenSchema = z.object({
  content: z.string().min(1),
  special: z.boolean().default(false),
  /** Whether it takes in the white space before it, and after it. */
  lstrip: z.boolean().default(false),
  rstrip: z.boolean().default(false),
  /** Whether it is looked for after normalization. By default, if it is not special. */
  normalized: z.boolean().optional(),
  single_word: only(false).optional(),
});
type Token = z.infer<typeof tokenSchema>;

const specialSchema = z.preprocess(
  (token) => ({
    ...typeof token === "string" ? { content: token } : token as object,
    special: true,
  }),
  tokenSchema,
);

const tokenizerSchema = pipelineSchema.extend({
  added_tokens: z.array(tokenSchema.extend({ id: z.int().nonnegative() })).default([]),
});

const settingsSchema = z.looseObject({
  tokenizer_class: z.string().nullish(),
  auto_map: z.object({ AutoTokenizer: only(null).optional() }).nullish(),
  split_special_tokens: only(false).nullish(),
  add_prefix_space: z.boolean().nullish(),
  legacy: z.boolean().nullish(),
  added_tokens_decoder: z.record(z.string().regex(/^\d+$/), tokenSchema).optional(),
  chat_template: z.union([
    z.string(),
    z.array(z.object({ name: z.string(), template: z.string() }))
      .transform((all) => all.find(({ name }) => name === "default")?.template),
  ]).nullish(),
});
type Settings = z.infer<typeof settingsSchema>;

const configSchema = z.object({
  model_type: z.string().optional(),
  tokenizer_class: z.string().nullish(),
});

/** The class that takes `tokenizer.json` as it is. */
const PLAIN_CLASS = "PreTrainedTokenizerFast";
const END_OF_TEXT = "<|endoftext|>";

/** A class that keeps only the vocabulary and the merges of `tokenizer.json`. */
interface TokenizerClass {
  /** The named tokens that the files need not give. */
  defaults: Record<string, string>;
  /** Whether it adds the special tokens once more, by their texts, which clears their other fields. */
  resetsSpecial?: boolean;
  steps(settings: Settings): PipelineJson;
}

const CLASSES: Record<string, TokenizerClass> = {
  GPT2Tokenizer: {
    defaults: { bos_token: END_OF_TEXT, eos_token: END_OF_TEXT, unk_token: END_OF_TEXT },
    steps: ({ add_prefix_space }) => ({
      pre_tokenizer: { type: "ByteLevel", add_prefix_space },
      model: {},
      decoder: { type: "ByteLevel" },
    }),
  },
  Qwen2Tokenizer: {
    defaults: { eos_token: END_OF_TEXT, unk_token: END_OF_TEXT, pad_token: END_OF_TEXT },
    resetsSpecial: true,
    steps: ({ add_prefix_space }) => ({
      normalizer: { type: "NFC" },
      pre_tokenizer: {
        type: "Sequence",
        pretokenizers: [
          splitStep(WORD_PATTERNS.qwen2),
          { type: "ByteLevel", add_prefix_space, use_regex: false },
        ],
      },
      model: {},
      decoder: { type: "ByteLevel" },
    }),
  },
  LlamaTokenizer: {
    defaults: { bos_token: "<s>", eos_token: "</s>", unk_token: "<unk>" },
    steps: ({ add_prefix_space, legacy }) => ({
      pre_tokenizer: {
        type: "Metaspace",
        replacement: METASPACE,
        prepend_scheme: legacy ? "always" : "first",
        add_prefix_space,
        split: false,
      },
      model: { byte_fallback: true },
      decoder: {
        type: "Sequence",
        decoders: [
          { type: "Replace", pattern: { String: METASPACE }, content: " " },
          { type: "ByteFallback" },
          { type: "Fuse" },
        ],
      },
    }),
  },
};

/** Reads a folder's tokenizer. Errors about its settings call the model `name`. */
export async function readTokenizer(folder: string, name = folder): Promise<TokenizerDefinition> {
  const read = async <T>(schema: z.ZodType<T>, file: string): Promise<T> =>
    await exists(join(folder, file)) ? readJson(schema, join(folder, file)) : schema.parse({});
  const path = join(folder, files.TOKENIZER), templatePath = join(folder, files.CHAT_TEMPLATE);
  const json = parseJson(tokenizerSchema, await readUtf8(path, MAX_TOKENIZER_BYTES), path);
  const settings = await read(settingsSchema, files.TOKENIZER_CONFIG);

  const className = chooseClass(json, settings, await read(configSchema, files.CONFIG), name);
  const own: TokenizerClass | undefined = CLASSES[className], steps = own?.steps(settings);
  const { vocab, merges } = json.model;
  const pipeline = parsePipeline(
    steps ? { ...steps, model: { ...steps.model, vocab, merges } } : json,
    join(name, files.TOKENIZER),
  );

  // The two older files count only where tokenizer_config.json does not list the added tokens.
  const listed = settings.added_tokens_decoder;
  const { named, special } = listSpecialTokens({
    ...own?.defaults,
    ...settings,
    ...!listed && await read(z.looseObject({}), files.SPECIAL_TOKENS),
  }, name);
  const older = listed ? {} : await read(z.record(z.string(), z.int()), files.ADDED_TOKENS);
  const declared: Record<number, Token> = listed ?? Object.fromEntries([
    ...Object.entries(older).map(([content, id]) => {
      const isSpecial = special.some((token) => token.content === content);
      return [id, tokenSchema.parse({ content, special: isSpecial })];
    }),
    ...json.added_tokens.map((token) => [token.id, token]),
  ]);
  const tokens = [...own ? [] : json.added_tokens, ...Object.values(declared)];
  const reset = own?.resetsSpecial
    ? special.map(({ content }) => specialSchema.parse(content))
    : [];
  const added = numberTokens([...tokens, ...reset], special, pipeline.model.vocab);

  const template = await exists(templatePath)
    ? await readUtf8(templatePath)
    : settings.chat_template;
  return { ...pipeline, className, added, named, template: template ?? undefined };
}

/** Chooses the class that `AutoTokenizer` does, which is not always the one that the files name. */
function chooseClass(
  json: PipelineJson,
  settings: Settings,
  config: z.infer<typeof configSchema>,
  name: string,
): string {
  const given = (settings.tokenizer_class ?? config.tokenizer_class)?.replace(/Fast$/, "");
  const { model_type: family } = config;
  if (family === "qwen2" || (family === "qwen3" && !given)) return "Qwen2Tokenizer";
  if (!given || given === "PreTrainedTokenizer" || given === "TokenizersBackend") {
    return PLAIN_CLASS;
  }
  const isByteLevel = listSteps(json.pre_tokenizer).some(({ type }) => type === "ByteLevel");
  if (given === "LlamaTokenizer" && isByteLevel) return PLAIN_CLASS;
  if (Object.hasOwn(CLASSES, given)) return given;
  throw new InputError(
    `${name}: tokenizer_class ${given} is not supported, only ${
      [PLAIN_CLASS, ...Object.keys(CLASSES)].join(", ")
    }`,
  );
}

/** Lists the tokens that settings call special, and the texts of those that have a name. */
function listSpecialTokens(
  settings: Record<string, unknown>,
  name: string,
): { named: Record<string, string>; special: Token[] } {
  const { extra_special_tokens: extra, additional_special_tokens: additional } = settings;
  const parse = (key: string, token: unknown): Token =>
    validate(specialSchema, token, `${name}: ${key}`);
  const entries = Object.entries({ ...settings, ...!Array.isArray(extra) && extra as object })
    .filter(([key, value]) => key.endsWith("_token") && value && value !== true)
    .map(([key, value]) => [key, parse(key, value)] as const);
  const unnamed = [extra, additional].filter(Array.isArray).find((list) => list.length > 0) ?? [];
  return {
    named: Object.fromEntries(entries.map(([key, { content }]) => [key, content])),
    special: [
      ...entries.map(([, token]) => token),
      ...unnamed.map((token) => parse("additional_special_tokens", token)),
    ],
  };
}

/** Gives each token its id in the vocabulary or else the next free one, whatever id a file states. */
function numberTokens(
  tokens: readonly Token[],
  special: readonly Token[],
  vocab: Record<string, number>,
): AddedToken[] {
  const added = new Map<string, AddedToken>();
  let next = Object.keys(vocab).length;
  const add = (token: Token): void => {
    const { content } = token, known = Object.hasOwn(vocab, content) ? vocab[content] : undefined;
    added.set(content, { ...token, id: added.get(content)?.id ?? known ?? next++ });
  };
  tokens.forEach(add);
  for (const token of special) {
    const listed = added.get(token.content);
    add(listed ? { normalized: !listed.special, ...listed, special: true } : token);
  }
  return [...added.values()];
}
