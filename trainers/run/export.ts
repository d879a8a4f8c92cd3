/** Hands a trained agent to the Hugging Face ecosystem. */

import { resolve } from "node:path";
import { exportMerged } from "../../models/hf/export.ts";
import { saveAdapter } from "../../models/hf/peft.ts";
import { openPretrained } from "../../models/hf/pretrained.ts";
import { readStored } from "../../models/hf/safetensors.ts";
import { InputError } from "../../util/errors.ts";
import { exists } from "../../util/fs.ts";
import { RunFolder } from "./folder.ts";
import { baseName, readAgent } from "./saved_agent.ts";

export interface ExportOptions {
  /** Writes a whole model for transformers, instead of an adapter for PEFT. */
  merge?: boolean;
  /** Writes a merged model in f32, whatever the base model's type. */
  f32?: boolean;
  best?: boolean;
}

/** Returns what `out` now holds. A run that trained all weights always gives a whole model. */
export async function exportRun(
  run: string,
  out: string,
  { merge, f32, best }: ExportOptions = {},
): Promise<"adapter" | "model"> {
  const isEmpty = async (): Promise<boolean> =>
    (await Deno.stat(out)).isDirectory && (await Array.fromAsync(Deno.readDir(out))).length === 0;
  if (await exists(out) && !await isEmpty()) {
    throw new InputError(`${resolve(out)} is not an empty folder: choose another`);
  }
  const folder = new RunFolder(run);
  const { config, base, adapter, tensors } = await readAgent(folder, best);
  if (adapter && !merge) {
    if (f32) throw new InputError("f32 is for a merged model: an adapter is always f32");
    const name = base.kind === "pretrained" ? baseName(config) : folder.file("base");
    await saveAdapter(out, base.architecture, adapter, name);
    return "adapter";
  }
  const files = base.kind === "pretrained" ? base.files : await openPretrained(folder.file("base"));
  const whole = tensors ?? ("tensors" in base ? base.tensors : undefined);
  const changes = adapter ? { adapter } : { tensors: whole ?? await readStored(files.stored) };
  await exportMerged(files, changes, out, { f32 });
  return "model";
}
