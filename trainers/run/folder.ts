/** The files of a run. docs/runs.md gives the format, which every later release must open. */

import { join, resolve } from "node:path";
import { z } from "npm:zod@4.6.7";
import type { Backend } from "../../kernels/backend.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { exists, readJson, writeAtomically, writeJson } from "../../util/fs.ts";
import { validate } from "../../util/schema.ts";
import { type Config, configSchema } from "../config/schema.ts";

export const FORMAT_VERSION = 1;

const CONFIG = "config.json";
const DEVICE = "device.json";
const METRICS = "metrics.jsonl";
/** What a process may leave if it dies before it has saved its settings. */
const LEFTOVER = /^(lock|config\.json.*\.partial)$/;

const versionSchema = z.looseObject({
  formatVersion: z.int().positive(),
  envInCode: z.boolean().default(false),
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

export class RunFolder {
  readonly path: string;

  constructor(path: string) {
    this.path = resolve(path);
  }

  /** A folder under `runs/` that does not exist yet. */
  static async unused(envName: string): Promise<RunFolder> {
    const stem = envName.replace(/[^\w-]+/g, "-").slice(0, 64);
    for (let number = 1;; number++) {
      const path = join("runs", `${stem}-${number}`);
      if (!await exists(path)) return new RunFolder(path);
    }
  }

  file(...names: string[]): string {
    return join(this.path, ...names);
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
    let file: Deno.FsFile;
    try {
      await Deno.mkdir(this.path, { recursive: true });
      file = await Deno.open(this.file("lock"), { create: true, write: true });
    } catch (error) {
      throw new InputError(`cannot write to ${this.path}: ${messageOf(error)}`);
    }
    if (await file.tryLock(true)) return file;
    file.close();
    throw new InputError(`another process is training in ${this.path}`);
  }

  async readConfig(): Promise<SavedConfig> {
    const path = this.file(CONFIG);
    if (!await exists(path)) {
      throw new InputError(`${this.path} is not a run folder: it has no ${CONFIG}`);
    }
    const { formatVersion, envInCode, ...settings } = await readJson(versionSchema, path);
    if (formatVersion > FORMAT_VERSION) {
      throw new InputError(
        `${this.path} has format ${formatVersion}; this Rematch reads up to ${FORMAT_VERSION}, so upgrade it`,
      );
    }
    return { config: validate(configSchema, settings, path), envInCode };
  }

  writeConfig({ config, envInCode }: SavedConfig): Promise<void> {
    return writeJson(this.file(CONFIG), { formatVersion: FORMAT_VERSION, envInCode, ...config });
  }

  /** The kernel variants that the run last used, if it has started. */
  async readVariants(): Promise<Record<string, string> | undefined> {
    const path = this.file(DEVICE);
    const saved = await exists(path) ? await readJson(deviceSchema, path) : undefined;
    return saved?.backend === "webgpu" ? saved.variants : undefined;
  }

  writeDevice({ name, device, variants }: Backend): Promise<void> {
    return writeJson(this.file(DEVICE), { backend: name, device, variants });
  }

  /** Drops the metrics of iterations after a checkpoint, which will be run again. */
  async rewindMetrics(iterations: number): Promise<void> {
    const path = this.file(METRICS);
    const lines = await exists(path)
      ? (await Deno.readTextFile(path)).split("\n").slice(0, -1)
      : [];
    await writeAtomically(path, lines.slice(0, iterations).map((line) => `${line}\n`).join(""));
  }

  /** It blocks, as handing so short a write to another thread takes longer. */
  appendMetrics(metrics: object): void {
    Deno.writeTextFileSync(this.file(METRICS), `${JSON.stringify(metrics)}\n`, { append: true });
  }

  /** A checkpoint must not reach the disk before the metrics that it counts. */
  async syncMetrics(): Promise<void> {
    using file = await Deno.open(this.file(METRICS), { append: true });
    await file.syncData();
  }

  async writeTranscript(name: string, text: string): Promise<void> {
    await Deno.mkdir(this.file("transcripts"), { recursive: true });
    await writeAtomically(this.file(join("transcripts", `${name}.txt`)), `${text}\n`);
  }
}
