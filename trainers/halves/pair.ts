/** Two halves: the near one in this thread, and the far one in its own if there is more than one. */

import type { Environment } from "../../envs/environment.ts";
import { messageOf } from "../../errors.ts";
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

export class Pair implements AsyncDisposable {
  readonly #board: Board = {
    weights: sharedFloats(),
    gradient: sharedFloats(),
    chores: [newChoreBoard(), newChoreBoard()],
  };
  readonly #near: Half;
  readonly #thread?: HalfThread;
  /** Set once both are open. */
  #far!: FarHalf;
  /** It is collected with the first gradient, so that the near half need not wait for it. */
  #joining?: Pending<number>;
  #playing?: Pending<Awaited<ReturnType<Half["play"]>>>;

  constructor(
    private readonly env: Environment,
    private readonly config: Config,
    private readonly warn: (message: string) => void,
  ) {
    this.#near = new Half(this.#board, NEAR, env);
    if (threadCount(config.threads) > 1) this.#thread = new HalfThread();
  }

  /** Opens both halves, and returns the far one. */
  async #open(): Promise<FarHalf> {
    const { config } = this, board = this.#board, threads = threadCount(config.threads);
    const invitation = await this.#near.open(config, Math.ceil(threads / 2));
    try {
      await this.#thread?.open({ board, config, threads: Math.floor(threads / 2), invitation });
      if (this.#thread) return this.#thread;
    } catch (error) {
      // Deno may lack the permission to read a module again, or a second copy may not load.
      this.warn(`a second thread could not start, so training is slower: ${messageOf(error)}`);
    }
    const half = new Half(board, FAR, this.env);
    await half.open(config, 1);
    return inThisThread(half);
  }

  async beginWarmStart(model: SavedModel): Promise<void> {
    this.#far ??= await this.#open();
    const posted = postedOf(model), begun = this.#far.start("beginWarmStart", posted);
    this.#near.beginWarmStart(posted);
    await begun();
  }

  async beginTraining(base: SavedModel, limits: MemorySettings): Promise<void> {
    this.#far ??= await this.#open();
    const posted = postedOf(base), begun = this.#far.start("beginTraining", posted, limits);
    await this.#near.beginTraining(posted, limits);
    await begun();
  }

  beginCeiling(meeting: Meeting): Promise<void> {
    return this.#far.start("beginCeiling", postedMeeting(meeting))();
  }

  /** Starts the far half early. The next call must be `play`, with the same arguments. */
  headStart(done: number, sides: number[][], weights: Parameters): void {
    this.#board.weights.set(floatsOf(weights));
    this.#playing = this.#far.start("play", done, sides[FAR]);
  }

  /** Each plays its groups, and then gets the other's tokens. The first tally counts them all. */
  async play(done: number, sides: number[][], weights: Parameters): Promise<Tally[]> {
    if (!this.#playing) this.headStart(done, sides, weights);
    const near = this.#near, far = this.#far, playing = this.#playing!;
    this.#playing = undefined;
    const own = await near.play(done, sides[NEAR]);
    this.#joining = far.start("join", own.draft);
    const other = await playing(() => near.prepare()), tokens = near.join(other.draft);
    return [{ ...other.tally, tokens }, { ...own.tally, tokens: 0 }];
  }

  /** Sets `gradients` to the mean gradient of both halves' next lessons. */
  async learn(weights: Parameters, gradients: Parameters): Promise<Sums> {
    this.#board.weights.set(floatsOf(weights));
    const near = this.#near, far = this.#far, pending = far.start("learn");
    const fill = (): Promise<boolean> => near.prepare(), own = await near.learn();
    await this.#joining?.(fill);
    this.#joining = undefined;
    const sums = totalOf([own, await pending(fill)]), scale = 1 / (sums.decisions || 1);
    addAndScale(floatsOf(gradients), near.gradient(), this.#board.gradient, scale);
    return sums;
  }

  /** The near half's agent at these weights, with the far half as its deputy. */
  candidate(weights: Parameters): Candidate {
    this.#board.weights.set(floatsOf(weights));
    const near = this.#near, far = this.#far;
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

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#near.close();
    for (const far of new Set([this.#far, this.#thread])) await far?.[Symbol.asyncDispose]();
  }
}
