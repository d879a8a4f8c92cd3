/** Takes up a saved run. Resuming goes on from what was trained, or refuses: it never destroys it. */

import { copyFile } from "node:fs/promises";
import type { TextStyle } from "../../envs/environment.ts";
import { InputError } from "../../util/errors.ts";
import { exists, rename } from "../../util/fs.ts";
import type { Plan } from "../config/resolve.ts";
import type { BaseModel } from "./base_model.ts";
import type { Checkpoint } from "./checkpoint_file.ts";
import { Checkpoints } from "./checkpoints.ts";
import { fingerprintForSaving, fingerprintRun, listChanges } from "./fingerprint.ts";
import type { Fingerprint } from "./folder.ts";
import { agentFolderName, type BaseOptions, findAgentIteration, readBase } from "./saved_agent.ts";

/**
 * The base model of a run that is resumed, or undefined if it stopped before it had one. A run that
 * has trained, but has lost its base model or its checkpoints, is refused.
 */
export async function readResumedBase(
  { folder, config, movedModel }: Plan,
  options: BaseOptions,
): Promise<BaseModel | undefined> {
  const base = await readBase(folder, config, { ...options, model: movedModel });
  const hasCheckpoint = await Checkpoints.existIn(folder);
  if (base && hasCheckpoint) return base;
  const agent = folder.file(agentFolderName(config)), hasAgent = await exists(agent);
  if (!hasCheckpoint && !hasAgent && !await folder.hasMetrics()) return base;

  const lost = base
    ? "its checkpoints/ is gone"
    : "its base model (base/ or pretrained.json) is gone. Put it back, or name a copy with --model";
  const ownBase = await exists(folder.file("base")) && base
    ? ` --model ${folder.file("base")}`
    : "";
  const start = config.weights === "all"
    ? ` --model ${agent}`
    : `${ownBase} --set adapter=${agent}`;
  throw new InputError(
    `cannot resume ${folder.path}: ${lost}. Nothing was changed. To start a new run${
      hasAgent ? " from what it trained" : ""
    }: deno task train ${folder.file("config.json")}${hasAgent ? start : ""}`,
  );
}

/** The fingerprint that a run is to keep. It refuses a change since the run began. */
export async function checkFingerprint(
  plan: Plan,
  text: TextStyle,
  signal?: AbortSignal,
): Promise<Fingerprint> {
  const saved = !plan.acceptChanges && (await plan.folder.readFingerprints()).run;
  if (!saved) return await fingerprintForSaving({ ...plan, text, signal });
  const changes = listChanges(saved, await fingerprintRun({ ...plan, text, signal }));
  if (changes.length === 0) return saved;
  throw new InputError(
    `cannot resume ${plan.folder.path} after a change to ${changes.join(", ")}. Undo the change, ` +
      "start a new run, or go on regardless with --accept-changes (acceptChanges in a program)",
  );
}

/** The checkpoint to go on from. Saved weights that it would overwrite are moved aside first. */
export async function recoverCheckpoint(
  { folder, config }: Plan,
  checkpoints: Checkpoints,
  warn: (message: string) => void,
): Promise<Checkpoint | undefined> {
  const agentIteration = await findAgentIteration(folder, config, checkpoints);
  const checkpoint = await checkpoints.recover(warn);
  if (!checkpoint) return undefined;
  const { iteration } = checkpoint, name = agentFolderName(config);
  if (iteration > config.iterations) {
    throw new InputError(
      `${folder.path} has done ${iteration} iterations, so it cannot resume for ${config.iterations}`,
    );
  }
  if (await exists(folder.file(name)) && (agentIteration ?? Infinity) > iteration) {
    let number = 1;
    while (await exists(folder.file(`${name}-kept-${number}`))) number++;
    const kept = `${name}-kept-${number}`;
    await rename(folder.file(name), folder.file(kept));
    if (await folder.hasMetrics()) {
      await copyFile(folder.file("metrics.jsonl"), folder.file(kept, "metrics.jsonl"));
    }
    warn(
      `${name}/ is not from the last good checkpoint, of iteration ${iteration}, so it is kept ` +
        `with its metrics as ${folder.file(kept)}`,
    );
  }
  return checkpoint;
}
