/**
 * The steps of a `tokenizer.json`, restated so that `@huggingface/tokenizers` computes what the Rust
 * library does. A step that it would only approximate is refused by name.
 */

import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { validate } from "../../util/schema.ts";
import { only } from "../hf/config.ts";

/** The patterns by which well-known tokenizers cut a text into words. */
export const WORD_PATTERNS = {
  gpt2: String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`,
  qwen2: wordsWithNumbers(String.raw`\p{N}`),
  llama3: wordsWithNumbers(String.raw`\p{N}{1,3}`),
  digit: String.raw`\p{N}`,
};

function wordsWithNumbers(number: string): string {
  return String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|${number}|` +
    String.raw` ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
}

/** SentencePiece's sign for a space. */
export const METASPACE = "▁";

/** A normalizer, a pre-tokenizer or a decoder. */
export type Step = { type: string } & Record<string, unknown>;

/**
 * Which of the texts between added tokens get a space before them: all, all that do not start with
 * one, only the first if it does not, or none.
 */
export type PrefixSpace = "always" | "unspaced" | "first" | "never";

/** A tokenizer's steps. None of them adds the prefix space, which depends on a text's place. */
export interface Pipeline {
  prefixSpace: PrefixSpace;
  normalizers: Step[];
  preTokenizers: Step[];
  model: z.infer<typeof bpeSchema>;
  decoder: unknown;
}

const bpeSchema = z.looseObject({
  type: only("BPE").default("BPE"),
  dropout: only(0).nullish(),
  continuing_subword_prefix: only("").nullish(),
  end_of_word_suffix: only("").nullish(),
  ignore_merges: z.boolean().nullish(),
  byte_fallback: z.boolean().nullish(),
  // These two are too large to check entry by entry.
  vocab: z.custom<Record<string, number>>((vocab) => typeof vocab === "object" && vocab !== null),
  merges: z.custom<(string | [string, string])[]>(Array.isArray),
});

const stepSchema = z.looseObject({ type: z.string() });

export const pipelineSchema = z.object({
  normalizer: stepSchema.nullish(),
  pre_tokenizer: stepSchema.nullish(),
  model: z.looseObject({}),
  decoder: stepSchema.nullish(),
});

/** The fields of a `tokenizer.json` that hold its steps. */
export type PipelineJson = z.infer<typeof pipelineSchema>;

export function splitStep(pattern: string): Step {
  return { type: "Split", pattern: { Regex: pattern }, behavior: "Isolated", invert: false };
}

/** Lists a step, or the members of a sequence at any depth. */
export function listSteps(step: Step | null | undefined): Step[] {
  if (step?.type !== "Sequence") return step ? [step] : [];
  return z.array(stepSchema).parse(step.normalizers ?? step.pretokenizers).flatMap(listSteps);
}

export function parsePipeline(json: PipelineJson, path: string): Pipeline {
  const refuse = (what: string): never => {
    throw new InputError(`${path}: ${what} is not supported`);
  };
  let normalizers = listSteps(json.normalizer);
  const isPrepended = normalizers[0]?.type === "Prepend" && normalizers[0].prepend === METASPACE;
  if (isPrepended) normalizers = normalizers.slice(1);
  for (const { type } of normalizers) {
    if (!/^(NFK?[CD]|Replace)$/.test(type)) refuse(`the normalizer ${type}`);
  }

  const steps = listSteps(json.pre_tokenizer), late = steps.slice(1).find(addsSpace);
  if (late) refuse(`a prefix space in ${late.type} after another pre-tokenizer`);
  return {
    prefixSpace: isPrepended ? "always" : readPrefixSpace(steps[0]),
    normalizers,
    preTokenizers: steps.flatMap((step) =>
      restate(step) ?? refuse(`the pre-tokenizer ${[step.type, step.behavior].join(" ").trim()}`)
    ),
    model: validate(bpeSchema, json.model, `${path}: model`),
    decoder: json.decoder ?? null,
  };
}

function addsSpace(step: Step): boolean {
  return readPrefixSpace(step) !== "never";
}

function readPrefixSpace(step?: Step): PrefixSpace {
  if (step?.type === "ByteLevel") return step.add_prefix_space ? "unspaced" : "never";
  if (step?.type !== "Metaspace" || step.add_prefix_space === false) return "never";
  const { prepend_scheme: scheme } = step;
  return scheme === "first" || scheme === "never" ? scheme : "unspaced";
}

/** Restates a pre-tokenizer with plain splits, and without its prefix space. Undefined if it cannot be. */
function restate(step: Step): Step[] | undefined {
  switch (step.type) {
    case "ByteLevel":
      return [
        ...step.use_regex === false ? [] : [splitStep(WORD_PATTERNS.gpt2)],
        { type: "ByteLevel", add_prefix_space: false, use_regex: false },
      ];
    case "Metaspace":
      if (step.replacement !== METASPACE) return undefined;
      return [
        { type: "Metaspace", replacement: METASPACE, prepend_scheme: "never" },
        ...step.split === false ? [] : [splitStep(`${METASPACE}[^${METASPACE}]*`)],
      ];
    case "Digits":
      return [splitStep(WORD_PATTERNS.digit + (step.individual_digits ? "" : "+"))];
    case "Punctuation":
      return step.behavior === "Contiguous" ? [step] : undefined;
    case "Split":
      if (step.behavior === "Isolated") return [{ ...step, invert: false }];
      return step.behavior === "Removed" && step.invert ? [step] : undefined;
  }
}
