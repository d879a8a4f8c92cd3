/** The optimizer, and the schedule of its learning rate. */

import { Scope } from "../kernels/scope.ts";
import { Parameters, type Tensors } from "./parameters.ts";

export interface StepOptions {
  learningRate: number;
  weightDecay: number;
  maxGradNorm: number;
}

/** What a checkpoint holds of an optimizer. */
export interface OptimizerState {
  steps: number;
  mean: Tensors;
  variance: Tensors;
}

/** AdamW with gradient clipping. */
export class Optimizer implements Disposable {
  readonly #mean: Parameters;
  readonly #variance: Parameters;
  #steps = 0;

  constructor(readonly weights: Parameters, saved?: OptimizerState) {
    [this.#mean, this.#variance] = [0, 1].map(() =>
      new Parameters(weights.backend, weights.shapes)
    );
    if (!saved) return;
    this.#steps = saved.steps;
    this.#mean.write(saved.mean);
    this.#variance.write(saved.variance);
  }

  async state(): Promise<OptimizerState> {
    return {
      steps: this.#steps,
      mean: await this.#mean.read(),
      variance: await this.#variance.read(),
    };
  }

  /** Steps along a gradient of `weights.flat`. Returns its norm; if that is not finite, no step was taken. */
  async step(
    gradient: Float32Array,
    { learningRate, weightDecay, maxGradNorm }: StepOptions,
  ): Promise<number> {
    const { backend, flat } = this.weights;
    using scope = new Scope(backend);
    const norm = scope.allocate(1);
    backend.adamW({
      weights: flat,
      gradients: scope.upload(gradient),
      mean: this.#mean.flat,
      variance: this.#variance.flat,
      norm,
      length: flat.length,
      step: this.#steps + 1,
      learningRate,
      beta1: 0.9,
      beta2: 0.999,
      epsilon: 1e-8,
      weightDecay,
      maxNorm: maxGradNorm,
    });
    const [value] = new Float32Array((await backend.read([norm]))[0]);
    if (Number.isFinite(value)) this.#steps++;
    return value;
  }

  [Symbol.dispose](): void {
    for (const part of [this.#mean, this.#variance]) part[Symbol.dispose]();
  }
}

/**
 * A factor for the learning rate of a step that takes `done` to `done + stride` of `total`: up over
 * the first 5%, then down a cosine to a tenth.
 */
export function warmUpAndDecay(done: number, total: number, stride = 1): number {
  const rise = Math.min(1, (done + stride) / (0.05 * total));
  return rise * (0.55 + 0.45 * Math.cos(Math.PI * done / total));
}
