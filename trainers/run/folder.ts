/** The files of a run. docs/runs.md gives the format, which every later release must open. */

import { join, resolve } from "node:path";
import { z } from "npm:zod@4.6.7";
import { concealUrlsIn } from "../../envs/registry.ts";
import type { Backend } from "../../kernels/backend.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { exists, readJson, writeAtomically, writeJson } from "../../util/fs.ts";
import { type Lock, STALE_MILLISECONDS, tryLock } from "../../util/lock.ts";
import { validate } from "../../util/schema.ts";
import { upgradeFormat1 } from "../config/format_1.ts";
import { concealSettings, relativizePaths, resolvePaths } from "../config/paths.ts";
import { type Config, configSchema } from "../config/schema.ts";

/** Format 1 had absolute paths, secrets in clear, no fingerprints, and other defaults. */
export const FORMAT_VERSION = 2;

/** The environment's rules as the agent read them, for an export's model card. */
export const RULES_FILE = "rules.txt";

const CONFIG = "config.json";
const DEVICE = "device.json";
const FINGERPRINTS = "fingerprints.json";
const METRICS = "metrics.jsonl";
/** What a process may leave if it dies before it has saved its settings. */
const LEFTOVER = /^(lock|lock\.owner|config\.json.*\.partial)$/;

const versionSchema = z.looseObject({
  formatVersion: z.int().positive(),
  envInCode: z.boolean().default(false),
  savedIn: z.string().optional(),
});
const fingerprintsSchema = z.object({
  base: z.string().optional(),
  run: z.record(z.string(), z.string()).optional(),
});
const deviceSchema = z.object({
  backend: z.string(),
  device: z.string(),
  variants: z.record(z.string(), z.string()),
});

export interface SavedConfig {
  config: Config;
  /** The environment was passed as an object, so its name cannot bring it back. */
  envInCode: boolean;
}

/** Hashes of what a run depends on, each under the words with which a message names it. */
export type Fingerprint = Record<string, string>;

/** The hash of a run's base weights, and the fingerprint of its environment and modules. */
type Fingerprints = z.output<typeof fingerprintsSchema>;

/** Applies `change` to a config, but not to the name of an environment that was an object. */
export function changeSaved(
  { config, envInCode }: SavedConfig,
  change: (config: Config) => Config,
): Config {
  return envInCode ? { ...change(config), env: config.env } : change(config);
}

export class RunFolder {
  readonly path: string;
  #lock?: Lock;

  constructor(path: string) {
    this.path = resolve(path);
  }

  /** Creates the first free `runs/NAME-N`. Of two processes, only one can create a folder. */
  static async createNumbered(envName: string): Promise<RunFolder> {
    const stem = envName.replace(/[^\w-]+/g, "-").slice(0, 64);
    for (let number = 1;; number++) {
      const folder = new RunFolder(join("runs", `${stem}-${number}`));
      try {
        await Deno.mkdir("runs", { recursive: true });
        await Deno.mkdir(folder.path);
        return folder;
      } catch (error) {
        if (!await exists(folder.path)) throw folder.#cannotWrite(error);
      }
    }
  }

  #cannotWrite(error: unknown): InputError {
    return new InputError(`cannot write to ${this.path}: ${messageOf(error)}`);
  }

  /** A path in the folder. A trainer gets none once the folder is no longer the one that it locked. */
  file(...names: string[]): string {
    this.checkLock();
    return join(this.path, ...names);
  }

  checkLock(): void {
    if (!this.#lock || this.#lock.isHeld()) return;
    throw new InputError(
      `${this.path} was moved, deleted or taken over during training, so the run has stopped. ` +
        "Resume it where it is now",
    );
  }

  async holdsOnlyLeftovers(): Promise<boolean> {
    const entries = await Array.fromAsync(Deno.readDir(this.path)).catch(() => undefined);
    return entries?.every(({ name }) => LEFTOVER.test(name)) ?? false;
  }

  async checkEmpty(): Promise<void> {
    if (!await exists(this.path)) return;
    if (await exists(this.file(CONFIG))) {
      throw new InputError(`${this.path} already holds a run: resume it, or choose another folder`);
    }
    if (!await this.holdsOnlyLeftovers()) {
      throw new InputError(`${this.path} is not an empty folder: choose another for the run`);
    }
  }

  /** Creates the folder if need be, and keeps other trainers out until the result is disposed of. */
  async lock(): Promise<Disposable> {
    const lock = await tryLock(this.file("lock")).catch((error) => {
      throw this.#cannotWrite(error);
    });
    if (lock) return this.#lock = lock;
    throw new InputError(
      `another process is training in ${this.path}. If it has died, try again in ${
        STALE_MILLISECONDS / 60_000
      } minutes`,
    );
  }

  /** The run's settings, with absolute paths. They hold no secret, so they are safe to show. */
  async readConfig(): Promise<SavedConfig> {
    const path = this.file(CONFIG);
    if (!await exists(path)) {
      throw new InputError(`${this.path} is not a run folder: it has no ${CONFIG}`);
    }
    const { formatVersion, envInCode, savedIn, ...settings } = await readJson(versionSchema, path);
    if (formatVersion > FORMAT_VERSION) {
      throw new InputError(
        `${this.path} has format ${formatVersion}; this Rematch reads up to ${FORMAT_VERSION}, so upgrade it`,
      );
    }
    const current = formatVersion === 1 ? upgradeFormat1(settings, envInCode) : settings;
    const saved = { config: validate(configSchema, current, path), envInCode };
    // A run that was moved without its project finds its modules from where it was saved.
    const open = (config: Config): Config =>
      resolvePaths(concealSettings(config), this.path, savedIn);
    return { config: changeSaved(saved, open), envInCode };
  }

  writeConfig(saved: SavedConfig): Promise<void> {
    return writeJson(this.file(CONFIG), {
      formatVersion: FORMAT_VERSION,
      envInCode: saved.envInCode,
      savedIn: this.path,
      ...changeSaved(saved, (config) => relativizePaths(config, this.path)),
    });
  }

  async readFingerprints(): Promise<Fingerprints> {
    const path = this.file(FINGERPRINTS);
    return await exists(path) ? await readJson(fingerprintsSchema, path) : {};
  }

  async updateFingerprints(changes: Fingerprints): Promise<void> {
    await writeJson(this.file(FINGERPRINTS), { ...await this.readFingerprints(), ...changes });
  }

  /** The kernel variants that the run last used, if it has started. */
  async readVariants(): Promise<Record<string, string> | undefined> {
    const path = this.file(DEVICE);
    const saved = await exists(path) ? await readJson(deviceSchema, path) : undefined;
    return saved?.variants;
  }

  writeDevice({ name, device, variants }: Backend): Promise<void> {
    return writeJson(this.file(DEVICE), { backend: name, device, variants });
  }

  async hasMetrics(): Promise<boolean> {
    return await Deno.stat(this.file(METRICS)).then(({ size }) => size > 0, () => false);
  }

  /** Drops the metrics of iterations after a checkpoint, which will be run again. */
  async rewindMetrics(iterations: number): Promise<void> {
    const path = this.file(METRICS);
    const lines = await exists(path)
      ? (await Deno.readTextFile(path)).split("\n").slice(0, -1)
      : [];
    const kept = lines.slice(0, iterations).map((line) => `${line}\n`).join("");
    await writeAtomically(this.file(METRICS), concealUrlsIn(kept));
  }

  /** Appends an iteration's metrics. So short a write is quicker in this thread than in another. */
  appendMetrics(metrics: object): void {
    Deno.writeTextFileSync(this.file(METRICS), `${JSON.stringify(metrics)}\n`, { append: true });
  }

  /** Flushes the metrics, which must reach the disk before the checkpoint that counts them. */
  async syncMetrics(): Promise<void> {
    using file = await Deno.open(this.file(METRICS), { append: true });
    await file.syncData();
  }

  async writeTranscript(name: string, text: string): Promise<void> {
    await Deno.mkdir(this.file("transcripts"), { recursive: true });
    await writeAtomically(this.file(join("transcripts", `${name}.txt`)), `${text}\n`);
  }
}
