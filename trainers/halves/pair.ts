/** Two halves: the near one in this thread, and the far one in its own if there is more than one. */

import type { SavedModel } from "../../models/folders.ts";
import type { MemorySettings } from "../../models/memory.ts";
import type { Parameters } from "../../models/parameters.ts";
import type { Config } from "../config.ts";
import type { Tally } from "../rounds.ts";
import { type Sums, totalOf } from "../update.ts";
import { type Board, Half, type PostedModel } from "./half.ts";
import { type FarHalf, HalfThread, inThisThread } from "./thread.ts";

/** The most weights. A larger model's kernel calls are long enough for threads to share. */
export const MAX_WEIGHTS = 2 ** 21;

function sharedFloats(): Float32Array {
  return new Float32Array(new SharedArrayBuffer(4 * MAX_WEIGHTS));
}

function postedOf({ tokenizer: { words }, architecture, tensors }: SavedModel): PostedModel {
  return { words, architecture, tensors };
}

async function openFar(config: Config, board: Board, threads: number): Promise<FarHalf> {
  let thread: HalfThread | undefined;
  try {
    if (threads > 0) {
      await (thread = new HalfThread(board)).start("open", config, 1, threads)();
      return thread;
    }
  } catch {
    // Deno may lack the permission to read this module again.
    thread?.[Symbol.dispose]();
  }
  const half = new Half(board);
  await half.open(config, 1, 1);
  return inThisThread(half);
}

export class Pair implements Disposable {
  private constructor(
    private readonly near: Half,
    private readonly far: FarHalf,
    private readonly farBoard: Board,
  ) {}

  static async open(config: Config): Promise<Pair> {
    const { threads = navigator.hardwareConcurrency } = config, weights = sharedFloats();
    const [nearBoard, farBoard] = [0, 1].map(() => ({ weights, gradient: sharedFloats() }));
    const near = new Half(nearBoard),
      far = await openFar(config, farBoard, Math.floor(threads / 2));
    const pair = new Pair(near, far, farBoard);
    using onFailure = new DisposableStack();
    onFailure.use(pair);
    await near.open(config, 0, Math.ceil(threads / 2));
    onFailure.move();
    return pair;
  }

  async beginWarmStart(model: SavedModel): Promise<void> {
    const posted = postedOf(model), begun = this.far.start("beginWarmStart", posted);
    this.near.beginWarmStart(posted);
    await begun();
  }

  async beginTraining(base: SavedModel, limits: MemorySettings): Promise<void> {
    const posted = postedOf(base), begun = this.far.start("beginTraining", posted, limits);
    await this.near.beginTraining(posted, limits);
    await begun();
  }

  /** Each plays its groups, and then gets the other's tokens. The first tally counts them all. */
  async play(done: number, sides: number[][], weights: Parameters): Promise<Tally[]> {
    this.near.board.weights.set(await weights.values());
    const { near, far } = this, playing = far.start("play", done, sides[1]);
    const own = await near.play(done, sides[0]), joining = far.start("join", own.draft);
    const other = await playing(), tokens = near.join(other.draft);
    await joining();
    return [{ ...own.tally, tokens }, { ...other.tally, tokens: 0 }];
  }

  /** Sets `gradients` to the mean gradient of both halves' next lessons. */
  async learn(weights: Parameters, gradients: Parameters): Promise<Sums> {
    this.near.board.weights.set(await weights.values());
    const { near, far } = this, pending = far.start("learn");
    const sums = totalOf([await near.learn(), await pending(() => near.prepare())]);
    const mean = near.board.gradient.subarray(0, gradients.flat.length),
      rest = this.farBoard.gradient;
    const share = 1 / (sums.decisions || 1);
    for (let i = 0; i < mean.length; i++) mean[i] = (mean[i] + rest[i]) * share;
    gradients.backend.write(gradients.flat, mean);
    return sums;
  }

  [Symbol.dispose](): void {
    this.near.close();
    this.far[Symbol.dispose]();
  }
}
