/** A run's checkpoints: the latest, the one before it, and the best in validation. */

import { rm } from "node:fs/promises";
import { join } from "node:path";
import type { Architecture } from "../../models/decoder/architecture.ts";
import { InputError } from "../../util/errors.ts";
import { exists } from "../../util/fs.ts";
import { trainedShapes } from "../algorithm/learner.ts";
import type { Config } from "../config/schema.ts";
import { type Checkpoint, readCheckpoint, writeCheckpoint } from "./checkpoint_file.ts";

type Slot = "latest" | "previous" | "best" | "next";

export class Checkpoints {
  readonly #folder: string;
  #bestScore = -Infinity;

  constructor(
    run: string,
    private readonly architecture: Architecture,
    private readonly config: Config,
  ) {
    this.#folder = join(run, "checkpoints");
  }

  #path(slot: Slot): string {
    return join(this.#folder, `${slot}.safetensors`);
  }

  async read(slot: Slot): Promise<Checkpoint | undefined> {
    const { architecture, config } = this, path = this.#path(slot);
    if (!await exists(path)) return undefined;
    return await readCheckpoint(path, trainedShapes(architecture, config), config.lora);
  }

  /** The last good checkpoint. A damaged one is set aside, so that it never replaces a good one. */
  async recover(warn: (message: string) => void): Promise<Checkpoint | undefined> {
    const orFault = (slot: Slot): Promise<Checkpoint | InputError | undefined> =>
      this.read(slot).catch((error) => error instanceof InputError ? error : Promise.reject(error));
    const best = await orFault("best");
    if (best instanceof InputError) warn(`${best.message}. The next validation will replace it`);
    else this.#bestScore = best?.score ?? -Infinity;

    const latest = await orFault("latest");
    if (!(latest instanceof InputError)) return latest ?? await this.read("previous");
    const previous = await orFault("previous");
    if (!previous || previous instanceof InputError) {
      throw new InputError(`${latest.message}, and there is no good checkpoint before it`);
    }
    await Deno.rename(this.#path("latest"), `${this.#path("latest")}.damaged`);
    warn(`${latest.message}. Going on from the checkpoint of iteration ${previous.iteration}`);
    return previous;
  }

  async #put(slot: Slot, checkpoint: Checkpoint): Promise<void> {
    try {
      await writeCheckpoint(this.#path(slot), checkpoint);
    } catch (error) {
      // On a full disk, half a checkpoint would hold the space that the next one needs.
      await rm(`${this.#path(slot)}.partial`, { force: true });
      throw error;
    }
  }

  /** At every moment `latest`, or else `previous`, is whole. */
  async write(checkpoint: Checkpoint): Promise<void> {
    await Deno.mkdir(this.#folder, { recursive: true });
    const { score = -Infinity } = checkpoint;
    if (score > this.#bestScore) {
      await this.#put("best", checkpoint);
      this.#bestScore = score;
    }
    await this.#put("next", checkpoint);
    if (await exists(this.#path("latest"))) {
      await Deno.rename(this.#path("latest"), this.#path("previous"));
    }
    await Deno.rename(this.#path("next"), this.#path("latest"));
  }
}
