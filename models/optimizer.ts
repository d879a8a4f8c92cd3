import { Scope } from "../kernels/scope.ts";
import { Parameters } from "./parameters.ts";

export interface StepOptions {
  learningRate: number;
  weightDecay: number;
  maxGradNorm: number;
}

/** AdamW with gradient clipping, and the gradient that it steps along. */
export class Optimizer implements Disposable {
  readonly gradients: Parameters;
  readonly mean: Parameters;
  readonly variance: Parameters;
  /** How many steps have been taken. */
  steps = 0;

  constructor(readonly weights: Parameters) {
    [this.gradients, this.mean, this.variance] = [0, 1, 2].map(() =>
      new Parameters(weights.backend, weights.shapes)
    );
  }

  /** Steps and clears the gradient. Returns its norm; if that is not finite, no step was taken. */
  async step({ learningRate, weightDecay, maxGradNorm }: StepOptions): Promise<number> {
    const { backend, flat } = this.weights;
    using scope = new Scope(backend);
    const norm = scope.allocate(1);
    backend.adamW({
      weights: flat,
      gradients: this.gradients.flat,
      mean: this.mean.flat,
      variance: this.variance.flat,
      norm,
      length: flat.length,
      step: this.steps + 1,
      learningRate,
      beta1: 0.9,
      beta2: 0.999,
      epsilon: 1e-8,
      weightDecay,
      maxNorm: maxGradNorm,
    });
    backend.clear(this.gradients.flat);
    const [value] = new Float32Array((await backend.read([norm]))[0]);
    if (Number.isFinite(value)) this.steps++;
    return value;
  }

  [Symbol.dispose](): void {
    for (const part of [this.gradients, this.mean, this.variance]) part[Symbol.dispose]();
  }
}

/** A factor for the learning rate at step `done` of `total`: up over the first 5%, then down to a tenth. */
export function warmUpAndDecay(done: number, total: number): number {
  return Math.min(1, (done + 1) / (0.05 * total)) *
    (0.55 + 0.45 * Math.cos(Math.PI * done / total));
}
