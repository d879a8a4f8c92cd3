/** One run of a sweep. Its folder is set up here, and `train --resume` does the rest in a process. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { cp, rm } from "node:fs/promises";
import { hasModel } from "../../models/hf/builtin.ts";
import type { Config } from "../../trainers/config/schema.ts";
import { RunFolder } from "../../trainers/run/folder.ts";
import { createAtomically, exists } from "../../util/fs.ts";
import { listHeldSecrets } from "../../util/secrets.ts";
import { IGNORE_REPEATS } from "../process/interrupt.ts";
import type { SweepRun } from "./plan.ts";

/** All that the run's latest process printed. */
export const LOG = "train.log";

const MAIN = new URL("../main.ts", import.meta.url).href;

/** A run's part of the machine. Its own settings come first. */
export type Resources = Pick<Config, "threads" | "memoryBudget">;

export function hasBase({ folder }: SweepRun): Promise<boolean> {
  return hasModel(folder.file("base"));
}

/** Leaves the folder as `train` would if it were stopped: before the warm start, or else just after. */
async function setUp(run: SweepRun, resources: Resources, donor?: SweepRun): Promise<void> {
  const folder = new RunFolder(run.folder.path);
  using _lock = await folder.lock();
  // An evaluation with other settings must not outlast the config that it was made with.
  await rm(folder.file("evaluation.json"), { force: true });
  const { threads = resources.threads, memoryBudget = resources.memoryBudget } = run.config;
  await folder.writeConfig({ config: { ...run.config, threads, memoryBudget }, envInCode: false });
  await folder.updateFingerprints({ run: run.fingerprint });
  if (!donor || await hasBase(run)) return;
  await rm(folder.file("base"), { recursive: true, force: true });
  await createAtomically(
    folder.file("base"),
    (copy) => cp(donor.folder.file("base"), copy, { recursive: true }),
  );
}

/** Trains a run to its end, from the base model of `donor` if it has none. Throws if it fails. */
export async function trainRun(
  run: SweepRun,
  { resources, donor, signal }: { resources: Resources; donor?: SweepRun; signal: AbortSignal },
): Promise<void> {
  await setUp(run, resources, donor);
  signal.throwIfAborted();
  const { folder } = run, log = openSync(folder.file(LOG), "w");
  using cleanup = new DisposableStack();
  cleanup.defer(() => closeSync(log));
  const child = spawn(Deno.execPath(), [
    "run",
    "-A",
    MAIN,
    "train",
    "--resume",
    "--out",
    folder.path,
  ], {
    stdio: ["ignore", log, log],
    env: {
      ...Deno.env.toObject(),
      ...Object.fromEntries(listHeldSecrets()),
      [IGNORE_REPEATS]: "1",
      NO_COLOR: "1",
    },
  });
  const listeners = { signal: cleanup.adopt(new AbortController(), (own) => own.abort()).signal };
  signal.addEventListener("abort", () => child.kill("SIGTERM"), listeners);
  addEventListener("unload", () => child.kill("SIGKILL"), listeners);

  const [code, killedBy] = await once(child, "exit");
  if (code === 0 && await exists(folder.file("evaluation.json"))) return;
  const cause = (await Deno.readTextFile(folder.file(LOG))).match(/(?<=^error: ).*/gm)?.at(-1);
  throw new Error(cause ?? `its process ended with ${killedBy ?? `code ${code}`}`);
}

/** The share of its iterations that a run has done. */
export async function readProgress({ folder, config }: SweepRun): Promise<number> {
  const metrics = await Deno.readTextFile(folder.file("metrics.jsonl")).catch(() => "");
  // One more part stands for the closing evaluation.
  return (metrics.split("\n").length - 1) / (config.iterations + 1);
}

export async function hasWarnings({ folder }: SweepRun): Promise<boolean> {
  return /^warning: /m.test(await Deno.readTextFile(folder.file(LOG)));
}
