/** Two halves, the far one in a thread of its own if there is more than one. */

import type { Parameters } from "../../models/parameters.ts";
import type { Config } from "../config.ts";
import { GradientSum } from "../rounds.ts";
import { type Sums, totalOf } from "../update.ts";
import { HalfThread, type Handle, LocalHalf } from "./thread.ts";

async function openFar(config: Config, threads: number): Promise<Handle> {
  let thread: HalfThread | undefined;
  try {
    if (threads > 0) {
      await (thread = new HalfThread()).call("open", config, threads);
      return thread;
    }
  } catch {
    // Deno may lack the permission to read this module again.
    thread?.end();
  }
  const local = new LocalHalf();
  await local.call("open", config, 1);
  return local;
}

export class Pair implements AsyncDisposable {
  private constructor(private readonly far: Handle, private readonly near: LocalHalf) {}

  static async open(config: Config): Promise<Pair> {
    const { threads = navigator.hardwareConcurrency } = config, near = new LocalHalf();
    const [far] = await Promise.all([
      openFar(config, Math.floor(threads / 2)),
      near.call("open", config, Math.ceil(threads / 2)),
    ]);
    return new Pair(far, near);
  }

  /** The near half starts only once the caller waits, so several calls can be posted before it. */
  each<T>(call: (half: Handle, side: number) => Promise<T>): Promise<T[]> {
    return Promise.all([this.far, this.near].map(call));
  }

  /** Sets `gradients` to the mean gradient of both halves' next lessons, at these weights. */
  async learn(weights: Float32Array, gradients: Parameters): Promise<Sums> {
    const [parts] = await Promise.all([
      this.each((half) => half.call("learn", weights)),
      this.near.fillWait(() => this.far.isDone()),
    ]);
    const total = new GradientSum(gradients), sums = totalOf(parts.map(({ sums }) => sums));
    for (const { gradient } of parts) total.add(gradient);
    total.finish(sums.decisions);
    return sums;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.each((half) => half.call("close").catch(() => {}).finally(() => half.end()));
  }
}
