/** Turns a grid into runs. It refuses whatever `train` would refuse of any, and writes nothing. */

import { join } from "node:path";
import { closing } from "../../envs/registry.ts";
import { listRealChanges } from "../../report/pool.ts";
import { changedKeys } from "../../trainers/config/overlay.ts";
import { planRun } from "../../trainers/config/resolve.ts";
import { type Config, fields } from "../../trainers/config/schema.ts";
import { warmStartKey } from "../../trainers/config/warm_start_key.ts";
import type { Watchers } from "../../trainers/progress.ts";
import { listChanges } from "../../trainers/run/fingerprint.ts";
import { type Fingerprint, RunFolder } from "../../trainers/run/folder.ts";
import { readStages } from "../../trainers/run/stages.ts";
import { preflight } from "../../trainers/train.ts";
import { InputError } from "../../util/errors.ts";
import { exists } from "../../util/fs.ts";
import { hashJson } from "../../util/hash.ts";
import { validate } from "../../util/schema.ts";
import { redact, redactErrors } from "../../util/secrets.ts";
import type { Grid, Variant } from "./grid.ts";

const MAX_FOLDER_NAME = 80;

interface CheckedVariant {
  label: string;
  /** Starts the names of its runs' folders. */
  stem: string;
  config: Config;
  fingerprint: Fingerprint;
  isPretrained: boolean;
}

export interface SweepRun extends Omit<CheckedVariant, "stem"> {
  folder: RunFolder;
  /** Equal for runs with the same warm start, and undefined for a run that has none. */
  warmStart?: string;
  /** Whether its folder has the closing evaluation that `config` asks for. */
  isDone: boolean;
}

/** A name that any file system takes, and that does not depend on the order of the flags. */
function folderStem(parts: readonly string[]): string {
  const name = parts.toSorted().join(",");
  const safe = name.replace(/[^\w.=,+-]+|^[.-]/g, "_").slice(0, MAX_FOLDER_NAME);
  return safe === name ? name : `${safe}-${hashJson(name).slice(0, 8)}`;
}

async function checkVariant(
  { parts, settings }: Variant,
  watchers: Watchers,
): Promise<CheckedVariant> {
  try {
    return await redactErrors(async () => {
      const plan = await planRun(settings), { config, env } = plan;
      await using _env = closing(env);
      using owner = new DisposableStack();
      // This also fits the lengths in `config` to the task, and every seed keeps them.
      const { fingerprint, found } = await preflight(plan, owner, watchers);
      // Planning has made any secrets known, so they can now be taken out.
      const names = parts.length > 0 ? parts.map(redact) : ["run"];
      const isPretrained = found?.kind === "pretrained";
      return { label: names.join(" "), stem: folderStem(names), config, fingerprint, isPretrained };
    });
  } catch (error) {
    if (!(error instanceof InputError) || parts.length === 0) throw error;
    // Values are left out, as a secret among them may not be known yet.
    const names = parts.map((part) => part.replace(/=.*/s, "=…")).join(" ");
    throw new InputError(`in the variant ${names}: ${error.message}`, { cause: error });
  }
}

/** Refuses a folder that holds another run than this one. Returns whether the run has finished. */
async function checkFolder(
  folder: RunFolder,
  config: Config,
  fingerprint: Fingerprint,
): Promise<boolean> {
  if (!await exists(folder.file("config.json"))) {
    await folder.checkEmpty();
    return false;
  }
  const { config: saved } = await folder.readConfig();
  const changes = [
    ...listRealChanges(saved, config).filter((key) => !key.startsWith("evaluation.")),
    ...changedKeys(Object.keys(saved.opponents), Object.keys(config.opponents), "the mix's order"),
    ...(await readStages(folder)).length > 0 ? ["the schedule"] : [],
    ...listChanges((await folder.readFingerprints()).run ?? {}, fingerprint),
  ];
  if (changes.length > 0) {
    throw new InputError(
      `${folder.path} differs from this sweep's run in ${changes.join(", ")}. ` +
        "Undo the change, or give the sweep another folder with --out",
    );
  }
  return await exists(folder.file("evaluation.json")) &&
    changedKeys(saved.evaluation, config.evaluation).length === 0;
}

/** The runs seed by seed, so that a sweep which is stopped early has whole pairs to compare. */
export async function planSweep(
  { variants, seeds }: Grid,
  chooseFolder: (first: Config) => string,
  watchers: Watchers,
): Promise<{ out: string; runs: SweepRun[] }> {
  const checked: CheckedVariant[] = [];
  for (const variant of variants) {
    const own = await checkVariant(variant, watchers);
    const twin = checked.find(({ config }) => listRealChanges(config, own.config).length === 0);
    if (twin) {
      throw new InputError(`${twin.label} and ${own.label} are the same experiment: drop one`);
    }
    // Some file systems ignore case, and values such as 1 and "1" read alike.
    if (checked.some(({ stem }) => stem.toLowerCase() === own.stem.toLowerCase())) {
      own.stem += `-${hashJson(variant.settings).slice(0, 8)}`;
    }
    checked.push(own);
  }

  const [{ config: first }] = checked, out = chooseFolder(first), runs: SweepRun[] = [];
  validate(fields.seed, first.seed + seeds - 1, "the last seed");
  if (await exists(join(out, "config.json"))) {
    throw new InputError(`${out} holds a run or a model: give the sweep a folder of its own`);
  }
  for (let seed = first.seed; seed < first.seed + seeds; seed++) {
    for (const { stem, ...variant } of checked) {
      const config = { ...variant.config, seed };
      const folder = new RunFolder(join(out, `${stem}-seed${seed}`));
      const isDone = await checkFolder(folder, config, variant.fingerprint);
      runs.push({ ...variant, config, folder, warmStart: warmStartKey(config), isDone });
    }
  }
  return { out, runs };
}
