/** Writes a trained agent as an adapter for PEFT, a model for transformers or a GGUF file. */

import { resolve } from "node:path";
import { z } from "npm:zod@4.6.7";
import { writeGguf } from "../../models/gguf/export.ts";
import { hasModel } from "../../models/hf/builtin.ts";
import { copySideFiles, writeChatSettings } from "../../models/hf/chat_settings.ts";
import { MAX_ROUNDING_ERROR, type MergeOptions, writeMerged } from "../../models/hf/export.ts";
import type { Changes } from "../../models/hf/merge.ts";
import { saveAdapter } from "../../models/hf/peft.ts";
import { openPretrained, type Pretrained } from "../../models/hf/pretrained.ts";
import type { Prompt } from "../../models/hf/rounding.ts";
import { readStored } from "../../models/hf/safetensors.ts";
import { InputError } from "../../util/errors.ts";
import { readUtf8 } from "../../util/fs.ts";
import { checkEmptyFolder, fillFolder } from "../../util/output_folder.ts";
import { validate } from "../../util/schema.ts";
import { openBackendFor } from "../backend.ts";
import { portableName } from "../config/paths.ts";
import { type Config, fields } from "../config/schema.ts";
import { EVALUATION_SAMPLING } from "../evaluation/evaluate_model.ts";
import type { PretrainedModel } from "./base_model.ts";
import { writeModelCard } from "./card/model_card.ts";
import { RunFolder } from "./folder.ts";
import { baseReference, readAgent, readBase, type SavedAgent } from "./saved_agent.ts";

/** A step of an export that writes a whole model. */
export interface ExportProgress {
  /** Writing the weights, or running the base, trained and written models to compare them. */
  phase: "write" | "measure";
  /** The type that is being written or measured. */
  dtype: "bf16" | "f16" | "f32" | "q8_0";
  /** The number of weights written, or of models run. */
  done: number;
  /** The value of `done` at which this phase ends. */
  total: number;
}

/** What to export, and ways to follow and stop the export. */
export interface ExportOptions {
  /** Writes a whole model for transformers, instead of an adapter for PEFT. */
  merge?: boolean;
  /** Writes a whole model as one GGUF file, for llama.cpp and Ollama. */
  gguf?: boolean;
  /** The type of a GGUF file's matrices. By default f16 if that keeps the training's effect, else f32. */
  dtype?: "f16" | "q8_0" | "f32";
  /** Writes a whole model in f32, without trying a smaller type. */
  f32?: boolean;
  /** Takes the checkpoint that did best in validation, not the last. */
  best?: boolean;
  /** The base model's new place, if it has moved: a folder, or an id on the hub. */
  model?: string;
  /** The backend on which a 16-bit model is measured. Default `auto`. */
  backend?: "auto" | "webgpu" | "cpu";
  /** Called as a whole model is written and measured. */
  onProgress?: (progress: ExportProgress) => void;
  /** Stops the export, which then throws the signal's reason and leaves no file. */
  signal?: AbortSignal;
}

/** A finished export. */
export interface ExportResult {
  /** The absolute path of the folder. */
  out: string;
  /** Whether the folder holds a PEFT adapter, a model for transformers or `model.gguf`. */
  kind: "adapter" | "model" | "gguf";
  /** The type of its weights. */
  dtype: "bf16" | "f16" | "f32" | "q8_0";
  /** How many iterations the weights were trained for. Null if the run does not say. */
  iteration: number | null;
  /** What a user must know of the export, such as that the run has not finished. */
  warnings: string[];
  /** For each type that was measured, the relative error of the change in the logits. */
  errors: { bf16?: number; f16?: number; q8_0?: number };
}

const optionsSchema = z.strictObject({
  merge: z.boolean().default(false),
  gguf: z.boolean().default(false),
  dtype: z.enum(["f16", "q8_0", "f32"]).optional(),
  f32: z.boolean().default(false),
  best: z.boolean().default(false),
  model: z.string().min(1).optional(),
  backend: fields.backend.default("auto"),
  onProgress: z.function().optional(),
  signal: z.instanceof(AbortSignal).optional(),
});
const pathsSchema = z.object({ run: z.string().min(1), out: z.string().min(1) });

/** The most tokens of a text on which rounding is measured. */
const PROMPT_TOKENS = 64;
/** A text from outside any task. Training changes its logits least, so rounding shows most. */
const GENERAL_TEXT =
  "A ferry leaves the harbour at 9:15 and takes 40 minutes to cross. If I miss " +
  "it, should I wait for the next one or drive around the bay? Please explain your reasoning.";

/**
 * Writes a run's agent to `out`, a new or empty folder, which gets every file or none, with a model card. A run that
 * trained all weights always gives a whole model. A whole model takes the first of its base's type,
 * f16 and f32 in which the change that training made to the logits is right within 2%.
 *
 * @example
 * ```ts
 * import { exportRun, train } from "../../mod.ts";
 *
 * const folder = await Deno.makeTempDir(), run = `${folder}/run`;
 * const quick = { iterations: 2, groups: 2, builtin: { tokens: 0 }, evaluation: { instances: 8 } };
 * await train({ env: "kuhn", out: run, ...quick });
 * const { kind, dtype, iteration } = await exportRun(run, `${folder}/model`, { merge: true });
 * console.log(kind, dtype, iteration);
 * await Deno.remove(folder, { recursive: true });
 * ```
 */
export async function exportRun(
  run: string,
  out: string,
  options: ExportOptions = {},
): Promise<ExportResult> {
  validate(pathsSchema, { run, out }, "bad argument");
  const { merge, gguf, dtype, f32, best, model } = validate(optionsSchema, options, "bad option");
  if (dtype && (!gguf || f32)) throw new InputError("dtype needs gguf, and cannot go with f32");
  if (gguf && /\.gguf$/i.test(out)) {
    throw new InputError(`out is a folder, which gets model.gguf and its card, so not ${out}`);
  }
  await checkEmptyFolder(out);
  const folder = new RunFolder(run), { signal } = options;
  const agent = await readAgent(folder, best, { model, signal }), { iteration, warnings } = agent;
  signal?.throwIfAborted();

  const write = gguf ? writeAsGguf : agent.adapter && !merge ? writeAsAdapter : writeAsModel;
  return await fillFolder(out, async (partial) => {
    const written = await write(partial, folder, agent, options);
    warnings.push(...await writeModelCard(partial, folder, agent, written));
    return { out: resolve(out), iteration, warnings, ...written };
  });
}

/** Writes an agent's weights into `out`, with what a reader needs to chat as the run did. */
type Writer = (
  out: string,
  run: RunFolder,
  agent: SavedAgent,
  options: ExportOptions,
) => Promise<Pick<ExportResult, "kind" | "dtype" | "errors">>;

const writeAsAdapter: Writer = async (out, run, { config, base, adapter }, { f32, model }) => {
  if (f32) throw new InputError("f32 is for a merged model: an adapter is always f32");
  const named = base.kind === "pretrained"
    ? baseReference(config, base)
    : { name: await findBuiltin(run, config, model) };
  await saveAdapter(out, base.architecture, adapter!, named);
  if (base.kind === "pretrained") {
    await copySideFiles(base.files.folder, out);
    await writeChatSettings(out, base.tokenizer, EVALUATION_SAMPLING);
  }
  return { kind: "adapter", dtype: "f32", errors: {} };
};

const writeAsModel: Writer = async (out, run, agent, options) => {
  const { base } = agent, [source, changes] = await readChanges(run, agent, options);
  const result = await writeMerged(out, source, changes, await mergeOptions(run, agent, options));
  if (base.kind === "pretrained") await writeChatSettings(out, base.tokenizer, EVALUATION_SAMPLING);
  return { kind: "model", ...result };
};

const writeAsGguf: Writer = async (out, run, agent, options) => {
  const { config, base, warnings } = agent;
  if (base.kind === "builtin") {
    throw new InputError("GGUF is for a chat model, which the built-in one is not: use merge");
  }
  const { dtype, errors } = await writeGguf(out, ...await readChanges(run, agent, options), {
    ...await mergeOptions(run, agent, options),
    name: `Rematch ${portableName(config.env.name)}`,
    tokenizer: base.tokenizer,
    sampling: EVALUATION_SAMPLING,
    type: options.f32 ? "f32" : options.dtype,
  });
  if ((errors[dtype] ?? 0) > MAX_ROUNDING_ERROR) {
    warnings.push(
      `rounding to ${dtype} may change how the agent plays: evaluate the file as served`,
    );
  }
  return { kind: "gguf", dtype, errors };
};

async function mergeOptions(
  run: RunFolder,
  { base, warnings }: SavedAgent,
  { f32, backend = "auto", onProgress, signal }: ExportOptions,
): Promise<MergeOptions> {
  const measure = base.kind === "pretrained"
    ? {
      prompts: await makePrompts(run, base),
      openBackend: () => openBackendFor(base, { backend }, (reason) => warnings.push(reason)),
    }
    : undefined;
  return { f32, measure, onProgress, signal };
}

/** Finds a built-in base model: at its new place, else in the run, else where the run took it from. */
async function findBuiltin(folder: RunFolder, { model }: Config, moved?: string): Promise<string> {
  if (moved) return resolve(moved);
  const own = folder.file("base");
  return model && !await hasModel(own) ? model : own;
}

/** Reads the model that the run started from, and what training changed in it. */
async function readChanges(
  folder: RunFolder,
  { config, base, adapter, tensors }: SavedAgent,
  { f32, model, signal }: ExportOptions,
): Promise<[Pretrained, Changes]> {
  if (base.kind === "builtin") {
    const source = await openPretrained(await findBuiltin(folder, config, model));
    return [source, adapter ? { adapter } : { tensors: tensors ?? base.tensors }];
  }
  if (adapter) return [base.files, { adapter }];
  // `base` may be the run's own f32 model, which is all there is if the original has gone.
  const original = f32 || base.files.folder !== folder.file("model")
    ? undefined
    : await readBase(folder, config, { signal }).catch((error) => {
      if (!(error instanceof InputError)) throw error;
    });
  const source = original?.kind === "pretrained" ? original.files : base.files;
  return [source, { tensors: tensors ?? await readStored(base.files.stored) }];
}

/** Makes a chat prompt from a general text, and one from the run's latest transcript. */
async function makePrompts(
  folder: RunFolder,
  { tokenizer, architecture }: PretrainedModel,
): Promise<Prompt[]> {
  const names = await Array.fromAsync(Deno.readDir(folder.file("transcripts")), ({ name }) => name)
    .catch(() => []);
  const latest = names.filter((name) => name.endsWith(".txt"))
    .sort(new Intl.Collator("en", { numeric: true }).compare).at(-1);
  const texts = [
    GENERAL_TEXT,
    ...latest ? [await readUtf8(folder.file("transcripts", latest))] : [],
  ];
  return texts.map((text) => {
    const content = tokenizer.decode(tokenizer.encode(text).slice(0, PROMPT_TOKENS));
    return tokenizer.encodeChat([{ role: "system", content: "" }, { role: "user", content }])
      .slice(0, architecture.maxPositions);
  });
}
