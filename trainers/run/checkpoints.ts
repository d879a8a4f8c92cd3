/** A run's checkpoints: the latest, the one before it, and the best in validation. */

import { concealUrl } from "../../envs/modules.ts";
import type { Architecture } from "../../models/decoder/architecture.ts";
import { InputError } from "../../util/errors.ts";
import { exists, rename } from "../../util/fs.ts";
import { trainedShapes } from "../algorithm/learner.ts";
import { isOutside } from "../config/paths.ts";
import type { Config } from "../config/schema.ts";
import {
  type Checkpoint,
  readCheckpoint,
  readCheckpointIteration,
  writeCheckpoint,
} from "./checkpoint_file.ts";
import type { RunFolder } from "./folder.ts";
import { hashTensorFile } from "./weights_hash.ts";

type Slot = "latest" | "previous" | "best" | "next";

function renameOpponents(checkpoint: Checkpoint, rename: (name: string) => string): Checkpoint {
  const { league } = checkpoint;
  const winRates = new Map(Array.from(league.winRates, ([name, rate]) => [rename(name), rate]));
  return { ...checkpoint, league: { ...league, winRates } };
}

export class Checkpoints {
  #bestScore = -Infinity;

  constructor(
    private readonly run: RunFolder,
    private readonly architecture: Architecture,
    private readonly config: Config,
  ) {}

  /** Whether a run has a checkpoint to go on from, good or damaged. */
  static async existIn(run: RunFolder): Promise<boolean> {
    return await exists(run.file("checkpoints", "latest.safetensors")) ||
      await exists(run.file("checkpoints", "previous.safetensors"));
  }

  #path(slot: Slot): string {
    return this.run.file("checkpoints", `${slot}.safetensors`);
  }

  async read(slot: Slot): Promise<Checkpoint | undefined> {
    const { architecture, config } = this, path = this.#path(slot);
    if (!await exists(path)) return undefined;
    const checkpoint = await readCheckpoint(path, trainedShapes(architecture, config));
    const opponents = Object.keys(config.opponents);
    // Format 1 has an opponent's URL where `#put` now writes its place in the mix.
    return renameOpponents(
      checkpoint,
      (name) => /^#\d+$/.test(name) ? opponents[Number(name.slice(1))] : concealUrl(name),
    );
  }

  /** A checkpoint's iteration and the hash of its trained weights. Undefined if it is unreadable. */
  async describe(slot: Slot): Promise<{ iteration: number; hash: string } | undefined> {
    const path = this.#path(slot);
    try {
      const iteration = await readCheckpointIteration(path);
      return { iteration, hash: await hashTensorFile(path, "adapter/") };
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
    }
  }

  /** The last good checkpoint. A damaged one is set aside, so that it never replaces a good one. */
  async recover(warn: (message: string) => void): Promise<Checkpoint | undefined> {
    const readOrError = (slot: Slot): Promise<Checkpoint | InputError | undefined> =>
      this.read(slot).catch((error) => error instanceof InputError ? error : Promise.reject(error));
    const best = await readOrError("best");
    if (best instanceof InputError) warn(`${best.message}. The next validation will replace it`);
    else this.#bestScore = best?.score ?? -Infinity;

    const latest = await readOrError("latest");
    if (!(latest instanceof InputError)) return latest ?? await this.read("previous");
    const previous = await readOrError("previous");
    if (!previous || previous instanceof InputError) {
      throw new InputError(`${latest.message}, and there is no good checkpoint before it`);
    }
    await rename(this.#path("latest"), `${this.#path("latest")}.damaged`);
    warn(`${latest.message}. Going on from the checkpoint of iteration ${previous.iteration}`);
    return previous;
  }

  async #put(slot: Slot, checkpoint: Checkpoint): Promise<void> {
    // A module's name changes when the project moves, but its place in the mix does not.
    const opponents = Object.keys(this.config.opponents);
    const toPlace = (name: string): string =>
      isOutside(name) && opponents.includes(name) ? `#${opponents.indexOf(name)}` : name;
    await writeCheckpoint(this.#path(slot), renameOpponents(checkpoint, toPlace));
  }

  /** Saves the latest checkpoint. At every moment `latest`, or else `previous`, is whole. */
  async write(checkpoint: Checkpoint): Promise<void> {
    await Deno.mkdir(this.run.file("checkpoints"), { recursive: true });
    const { score = -Infinity } = checkpoint;
    if (score > this.#bestScore) {
      await this.#put("best", checkpoint);
      this.#bestScore = score;
    }
    await this.#put("next", checkpoint);
    if (await exists(this.#path("latest"))) {
      await rename(this.#path("latest"), this.#path("previous"));
    }
    await rename(this.#path("next"), this.#path("latest"));
  }
}
