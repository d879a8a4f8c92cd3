/** Two halves: the near one in this thread, and the far one in its own if there is more than one. */

import { threadCount } from "../../kernels/cpu/backend.ts";
import { inPlace } from "../../kernels/cpu/machine.ts";
import type { SavedModel } from "../../models/folders.ts";
import type { MemorySettings } from "../../models/memory.ts";
import type { Parameters } from "../../models/parameters.ts";
import type { Config } from "../config.ts";
import type { Candidate, Deputy } from "../deputy.ts";
import type { Rival } from "../population.ts";
import type { Tally } from "../rounds.ts";
import type { Meeting } from "../solvers.ts";
import { type Sums, totalOf } from "../update.ts";
import { newChoreBoard } from "./chores.ts";
import {
  type Board,
  FAR,
  Half,
  NEAR,
  type PostedMeeting,
  type PostedModel,
  type PostedRival,
} from "./half.ts";
import { type FarHalf, HalfThread, inThisThread, type Pending } from "./thread.ts";

/** The most weights. A larger model's kernel calls are long enough for threads to share. */
export const MAX_WEIGHTS = 2 ** 21;

function sharedFloats(): Float32Array {
  return new Float32Array(new SharedArrayBuffer(4 * MAX_WEIGHTS));
}

function postedOf({ tokenizer: { words }, architecture, tensors }: SavedModel): PostedModel {
  return { words, architecture, tensors };
}

function named({ name, weight }: Rival): PostedRival {
  return { name, weight };
}

function postedMeeting(meeting: Meeting): PostedMeeting {
  return { ...meeting, rivals: meeting.rivals.map(named) };
}

function floatsOf({ backend, flat }: Parameters): Float32Array {
  return inPlace(backend, flat);
}

function addAndScale(out: Float32Array, a: Float32Array, b: Float32Array, scale: number): void {
  for (let i = 0, { length } = out; i < length; i++) out[i] = (a[i] + b[i]) * scale;
}

async function openFar(config: Config, board: Board, threads: number): Promise<FarHalf> {
  let thread: HalfThread | undefined;
  try {
    if (threads > 0) {
      await (thread = new HalfThread(board)).start("open", config, threads)();
      return thread;
    }
  } catch {
    // Deno may lack the permission to read this module again.
    thread?.[Symbol.dispose]();
  }
  const half = new Half(board, FAR);
  await half.open(config, 1);
  return inThisThread(half);
}

export class Pair implements Disposable {
  /** It is collected with the first gradient, so that the near half need not wait for it. */
  #joining?: Pending<number>;
  #playing?: Pending<Awaited<ReturnType<Half["play"]>>>;

  private constructor(
    private readonly near: Half,
    private readonly far: FarHalf,
    private readonly board: Board,
  ) {}

  static async open(config: Config): Promise<Pair> {
    const threads = threadCount(config.threads);
    const board = {
      weights: sharedFloats(),
      gradient: sharedFloats(),
      chores: [newChoreBoard(), newChoreBoard()],
    };
    const near = new Half(board, NEAR), far = await openFar(config, board, Math.floor(threads / 2));
    const pair = new Pair(near, far, board);
    using onFailure = new DisposableStack();
    onFailure.use(pair);
    await near.open(config, Math.ceil(threads / 2));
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

  beginCeiling(meeting: Meeting): Promise<void> {
    return this.far.start("beginCeiling", postedMeeting(meeting))();
  }

  /** Starts the far half early. The next call must be `play`, with the same arguments. */
  headStart(done: number, sides: number[][], weights: Parameters): void {
    this.board.weights.set(floatsOf(weights));
    this.#playing = this.far.start("play", done, sides[FAR]);
  }

  /** Each plays its groups, and then gets the other's tokens. The first tally counts them all. */
  async play(done: number, sides: number[][], weights: Parameters): Promise<Tally[]> {
    if (!this.#playing) this.headStart(done, sides, weights);
    const { near, far } = this, playing = this.#playing!;
    this.#playing = undefined;
    const own = await near.play(done, sides[NEAR]);
    this.#joining = far.start("join", own.draft);
    const other = await playing(() => near.prepare()), tokens = near.join(other.draft);
    return [{ ...other.tally, tokens }, { ...own.tally, tokens: 0 }];
  }

  /** Sets `gradients` to the mean gradient of both halves' next lessons. */
  async learn(weights: Parameters, gradients: Parameters): Promise<Sums> {
    this.board.weights.set(floatsOf(weights));
    const { near, far } = this, pending = far.start("learn");
    const fill = (): Promise<boolean> => near.prepare(), own = await near.learn();
    await this.#joining?.(fill);
    this.#joining = undefined;
    const sums = totalOf([own, await pending(fill)]), scale = 1 / (sums.decisions || 1);
    addAndScale(floatsOf(gradients), near.gradient(), this.board.gradient, scale);
    return sums;
  }

  /** The near half's agent at these weights, with the far half as its deputy. */
  candidate(weights: Parameters): Candidate {
    this.board.weights.set(floatsOf(weights));
    const { near, far } = this;
    const deputy: Deputy = {
      score: (pairings, options) =>
        far.start(
          "score",
          pairings.map((pairing) => ({ ...pairing, rival: pairing.rival && named(pairing.rival) })),
          options,
        ),
      ceiling: (meeting) => far.start("ceiling", postedMeeting(meeting)),
    };
    return { agent: near.agent(), deputy };
  }

  [Symbol.dispose](): void {
    this.near.close();
    this.far[Symbol.dispose]();
  }
}
