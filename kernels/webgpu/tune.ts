/**
 * Finds the fastest tiling for each shape of product that a model has. All tilings give the same
 * bits, so a new shape's first real products take turns among them, timed by the GPU's own clock.
 */

import type { DeviceArray } from "../backend.ts";
import type { Batch, Timestamps } from "./batch.ts";
import type { Device } from "./device.ts";
import type { Launch } from "./launcher.ts";
import { type Memory, toBinding } from "./memory.ts";
import { MATMUL_VARIANTS, type Tiling } from "./tilings.ts";
import type { Tuning, TuningCache } from "./tune_cache.ts";

export interface ProductShape {
  layout: string;
  format: string;
  m: number;
  n: number;
  k: number;
}

/** Gives a product's tiling, with a timer if its launch is a trial. */
export type ChooseTiling = (shape: ProductShape) => Pick<Launch, "timer"> & { tiling: Tiling };

/** The fewest multiply-adds to time. A smaller product takes about as long as an empty dispatch. */
export const MIN_TIMED_WORK = 2 ** 25;
/** The tiling of smaller products. It makes the most threads. */
const FOR_SMALL_PRODUCTS = "register-4x4";
/** The tiling of larger products until they are timed, and on a device with no clock. */
const FOR_LARGE_PRODUCTS = "shared-32x32";
/** Each tiling's trials at a shape. The fastest counts, as a GPU's speed varies. */
export const TRIALS = 3;
/** The most trials between two reads. */
const MAX_PENDING = 256;
/** The room for a trial's timestamps, which is the alignment at which queries are resolved. */
export const TRIAL_BYTES = 256;

/** One timed dispatch. */
interface Trial {
  key: string;
  name: string;
  work: number;
}

/** The trials of one shape: how many have begun, and the time per multiply-add of those read. */
interface Contest {
  begun: number;
  results: { name: string; time: number }[];
}

/** A shape's key. Sizes are rounded to powers of two, as a batch's rows differ from pass to pass. */
function describeShape({ layout, format, m, n, k }: ProductShape): string {
  const sizes = [m, n, k].map((size) => 2 ** Math.round(Math.log2(size)));
  return `${layout} ${format} ${sizes.join("x")}`;
}

type Clock = Pick<Timestamps, "querySet" | "buffer">;

function createClock(gpu: GPUDevice): Clock {
  const usage = GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC;
  return {
    querySet: gpu.createQuerySet({ type: "timestamp", count: 2 * MAX_PENDING }),
    buffer: gpu.createBuffer({ size: MAX_PENDING * TRIAL_BYTES, usage }),
  };
}

export class Tuner {
  readonly #contests = new Map<string, Contest>();
  /** The trials whose timestamps have not been read, in the order of those. */
  readonly #pending: Trial[] = [];
  /** The place of the timestamps. It is made at the first trial. */
  #clock?: Clock;

  constructor(
    private readonly device: Device,
    private readonly batch: Batch,
    private readonly memory: Memory,
    private readonly tuning: Tuning,
    private readonly cache: Pick<TuningCache, "write">,
  ) {}

  readonly chooseTiling: ChooseTiling = (shape) => {
    const { candidates, fastest } = this.tuning;
    const settle = (name: string): { tiling: Tiling } => (
      { tiling: MATMUL_VARIANTS[candidates.includes(name) ? name : candidates[0]] }
    );
    if (shape.m * shape.n * shape.k < MIN_TIMED_WORK) return settle(FOR_SMALL_PRODUCTS);
    const key = describeShape(shape);
    if (fastest[key]) return settle(fastest[key]);

    const contest = this.#contests.get(key) ?? { begun: 0, results: [] };
    this.#contests.set(key, contest);
    const { gpu } = this.device, turn = contest.begun;
    const isOver = turn === TRIALS * candidates.length;
    if (isOver || !gpu.features.has("timestamp-query") || this.#pending.length === MAX_PENDING) {
      return settle(FOR_LARGE_PRODUCTS);
    }
    const name = candidates[turn % candidates.length];
    const timer: Launch["timer"] = (work) => {
      // A launch of several dispatches is timed by its first.
      if (contest.begun > turn) return undefined;
      contest.begun++;
      const index = this.#pending.push({ key, name, work }) - 1;
      this.#clock ??= createClock(gpu);
      return { ...this.#clock, first: 2 * index, offset: index * TRIAL_BYTES };
    };
    return { ...settle(name), timer };
  };

  /** Reads arrays as `Memory.read` does, and with them the timestamps of the pending trials. */
  async read(arrays: readonly DeviceArray[]): Promise<ArrayBuffer[]> {
    if (!this.#clock || this.#pending.length === 0) return await this.memory.read(arrays);
    const trials = this.#pending.splice(0), bytes = trials.length * TRIAL_BYTES;
    const stamps = this.memory.allocate(bytes / 4);
    this.batch.copy(this.#clock.buffer, 0, toBinding(stamps).buffer, 0, bytes);
    const reading = this.memory.read([stamps, ...arrays]);
    this.memory.release(stamps);
    const [times, ...contents] = await reading.catch((error) => {
      // The work may be repeated with less memory. The clock may be what was refused.
      this.#clock = undefined;
      this.#contests.clear();
      this.#pending.length = 0;
      throw error;
    });
    if (this.#score(trials, new BigUint64Array(times))) await this.cache.write(this.tuning);
    return contents;
  }

  /** Adds trials' times to their contests, and says whether that ended any. */
  #score(trials: readonly Trial[], stamps: BigUint64Array): boolean {
    let hasEnded = false;
    trials.forEach(({ key, name, work }, index) => {
      const results = this.#contests.get(key)?.results ?? [], first = index * TRIAL_BYTES / 8;
      const ticks = Number(stamps[first + 1] - stamps[first]);
      // A clock can be reset, or be too coarse to have moved.
      results.push({ name, time: ticks > 0 ? ticks / work : Infinity });
      if (results.length < TRIALS * this.tuning.candidates.length) return;
      const untimed = { name: FOR_LARGE_PRODUCTS, time: Infinity };
      this.tuning.fastest[key] = results.reduce((best, next) =>
        next.time < best.time ? next : best, untimed).name;
      hasEnded = true;
    });
    return hasEnded;
  }
}
