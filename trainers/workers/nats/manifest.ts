/** What a learner tells its workers of a run, and the base model's files that go with it. */

import { createHash } from "node:crypto";
import { basename, join } from "node:path";
import { isModule } from "../../../envs/modules.ts";
import { MODEL_FILES } from "../../../models/hf/files.ts";
import { exists } from "../../../util/fs.ts";
import { renameVariables, SECRET_PREFIX } from "../../../util/secrets.ts";
import type { WeightedOpponent } from "../../algorithm/population.ts";
import { NAMED_DATA, portableName } from "../../config/paths.ts";
import type { Plan } from "../../config/resolve.ts";
import { type Config, configSchema } from "../../config/schema.ts";
import { textStyle } from "../../rollout/create_player.ts";
import type { BaseModel } from "../../run/base_model.ts";
import { isBuiltIn } from "../../run/environment.ts";
import {
  ifRepeatable,
  opponentFingerprint,
  playFingerprint,
  rulesFingerprint,
} from "../../run/fingerprint.ts";
import { type Content, type RunManifest, VERSION } from "./messages.ts";

export async function listModelFiles({ folder }: Plan, base: BaseModel): Promise<string[]> {
  const home = base.kind === "pretrained" ? base.files.folder : folder.file("base");
  const weights = base.kind === "pretrained"
    ? [...base.files.stored.values(), ...base.files.headCopy ? [base.files.headCopy] : []].map((
      { path },
    ) => path)
    : [join(home, "model.safetensors")];
  const paths = new Set(weights);
  for (const name of MODEL_FILES) if (await exists(join(home, name))) paths.add(join(home, name));
  return [...paths];
}

async function hashFile(path: string): Promise<Content> {
  const digest = createHash("sha256");
  let size = 0;
  for await (const chunk of (await Deno.open(path)).readable) {
    digest.update(chunk);
    size += chunk.length;
  }
  return { hash: digest.digest("hex"), size };
}

/** A worker reads only variables with our prefix, so that a run cannot ask it for any other. */
function toWorkerVariable(name: string): string {
  return name.startsWith(SECRET_PREFIX) ? name : SECRET_PREFIX + name;
}

/** The settings without what belongs to the learner's machine. */
function portableConfig(plan: Plan): Config {
  const { env, config } = plan, { data, ...options } = config.env;
  const { backend, method, loss, opponents, demonstrations, evaluation } = configSchema.parse({});
  const name = isBuiltIn(plan) ? options.name : env.name;
  return {
    ...config,
    ...{ backend, loss, opponents, demonstrations, evaluation },
    ...{ method: isModule(config.method) ? method : config.method, onRollouts: undefined },
    ...{ model: undefined, adapter: undefined, threads: undefined, memoryBudget: undefined },
    env: {
      ...renameVariables(options, toWorkerVariable),
      name,
      ...typeof options.reward === "string" && isModule(options.reward) &&
        { reward: portableName(options.reward) },
      ...data === NAMED_DATA && { data },
    },
  };
}

/** Describes a run to its workers. The manifest lists the model's files in the order of `paths`. */
export async function createManifest(
  plan: Plan,
  base: BaseModel,
  population: readonly WeightedOpponent[],
  paths: readonly string[],
  signal?: AbortSignal,
): Promise<RunManifest> {
  const input = { ...plan, text: textStyle(base), signal };
  const play = await ifRepeatable(() => playFingerprint(input));
  const opponents: RunManifest["opponents"] = [], files: RunManifest["files"] = [];
  for (const opponent of population) {
    const fingerprint = play && await ifRepeatable(() => opponentFingerprint(input, opponent));
    opponents.push({ name: portableName(opponent.name), fingerprint });
  }
  for (const path of paths) {
    files.push({ name: basename(path), content: await hashFile(path) });
  }
  return {
    version: VERSION,
    config: portableConfig(plan),
    hasData: plan.config.env.data !== undefined,
    fingerprint: { rules: rulesFingerprint(input), play },
    opponents,
    files,
  };
}
