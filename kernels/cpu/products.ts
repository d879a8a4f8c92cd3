/** How a matrix product is shared between threads, and which kernel and tile compute it. */

import type { DeviceArray, Matmul, WeightFormat } from "../backend.ts";
import { FORMATS, type Machine } from "./machine.ts";
import { SCRATCH_BYTES } from "./threads.ts";

/** As `assembly/matmul.ts` numbers them. */
const LAYOUTS = { nt: 0, nn: 1, tn: 2 };
/** A task's rows are a multiple of this, as in `assembly/matmul.ts`. */
const TASK_ROWS = 12;
/** Up to this many rows, reading b where it lies costs less than packing it. */
const MATVEC_ROWS = { f32: 6, bf16: 16, f16: 2 };
/** What reading a value of a, and packing one of b, cost in multiply-adds. */
const READING_COST = 4;
const PACKING_COST = 8;

/** `low[m, rank] · factor`, where `factor` is f32 and has the layout of the product's b. */
export interface Update {
  low: DeviceArray;
  factor: DeviceArray;
  rank: number;
  lowStride: number;
}

/** `c = start + alpha · a · b + update`. An operand within a wider matrix has a stride. */
export interface Product extends Omit<Matmul, "accumulate"> {
  /** Laid out like `c`, which it may be. */
  start?: DeviceArray;
  alpha?: number;
  aStride?: number;
  bStride?: number;
  cStride?: number;
  /** Not in `tn`. */
  update?: Update;
}

/** The number of columns in the cheapest grid of tasks: each reads its rows and packs its columns. */
function columnTasksFor(m: number, n: number, tasks: number): number {
  let best = 1, leastWork = Infinity;
  for (let across = 1; across <= tasks; across++) {
    if (tasks % across !== 0) continue;
    const rows = TASK_ROWS * Math.ceil(m * across / tasks / TASK_ROWS);
    const columns = 16 * Math.ceil(n / across / 16);
    const work = rows * columns + READING_COST * rows + PACKING_COST * columns;
    if (work < leastWork) best = across, leastWork = work;
  }
  return best;
}

/** Whether an `nt` product has so few rows that b is not worth packing. */
export function suitsMatvec(m: number, k: number, format: WeightFormat): boolean {
  // A short sum does not repay adding up its lanes so often.
  const hasFewRows = m <= (k < 256 ? 2 : MATVEC_ROWS[format]);
  return hasFewRows && k % 16 === 0 && m * k * 4 < SCRATCH_BYTES / 2;
}

export class Products {
  #workDone = 0;
  #nextTiming = 2 ** 24;
  /** The best times so far of the narrow tile and the wide one. */
  readonly #tileTimes = [Infinity, Infinity];

  constructor(private readonly machine: Machine) {}

  multiply(product: Product): void {
    const { layout, a, b, c, start, m, n, k, alpha = 1, cStride = n, update } = product;
    const { aStride = layout === "tn" ? m : k, bStride = layout === "nt" ? k : n } = product;
    const { machine } = this, { format: stored = "f32" } = product, format = FORMATS[stored];
    const cost = (m + PACKING_COST) * n * k;
    if ((this.#workDone += cost) >= this.#nextTiming) this.#timeTiles();
    if (layout === "nt" && !update && suitsMatvec(m, k, stored)) {
      const tasks = machine.tasks(cost);
      // deno-fmt-ignore
      return machine.run(
        "matvec", tasks, a, b, c, start, m, n, k, aStride, bStride, cStride, format, alpha,
      );
    }
    // More tasks even out the threads, but each reads one operand again.
    const perThread = Math.min(16, Math.ceil(Math.max(m, n) / 128 / machine.pool.hands));
    const tasks = machine.tasks(cost, perThread), across = columnTasksFor(m, n, tasks.count);
    // deno-fmt-ignore
    machine.run(
      "matmul", tasks, a, b, c, start, m, n, k, aStride, bStride, cStride, format, alpha,
      LAYOUTS[layout], tasks.count / across, across,
      update?.low, update?.factor, update?.rank, update?.lowStride,
    );
  }

  /**
   * Switches to the faster tile; both give the same bits. V8 optimizes a function only once it has
   * run for a while, so this repeats whenever the work done has doubled. It takes under a millisecond.
   */
  #timeTiles(): void {
    const { pool } = this.machine, times = this.#tileTimes;
    const run = (tile: number, repeats: number): void => {
      pool.args.set([tile, repeats]);
      pool.run("chooseTile", 1);
    };
    for (let trial = 0; trial < 8; trial++) {
      const tile = trial % 2, started = performance.now();
      run(tile, 16);
      times[tile] = Math.min(times[tile], performance.now() - started);
    }
    run(Number(times[1] < times[0]), 0);
    this.#nextTiming = 2 * this.#workDone;
  }
}
