/**
 * Muon: each of the layers' matrices steps along its momentum made orthogonal, so that rare
 * directions are learned as fast as common ones. The embedding and the gains take AdamW's step.
 */

import type { Backend, DeviceArray } from "../kernels/backend.ts";
import { Scope } from "../kernels/scope.ts";
import { EMBEDDING, UNTIED_HEAD } from "./decoder/architecture.ts";
import { Optimizer, type StepOptions } from "./optimizer.ts";
import { groupStacks, type Parameters } from "./parameters.ts";

const MOMENTUM = 0.95;
const NEWTON_SCHULZ_STEPS = 5;
/** A step maps X to (A + B·XXᵀ + C·(XXᵀ)²)·X, which moves every singular value towards 1. */
const [A, B, C] = [3.4445, -4.775, 2.0315];
/**
 * With X = UNIT·Y, that step is Y to ((YYᵀ + INNER·I)² + OUTER·I)·Y. So it needs only copies and
 * products that accumulate, and no kernel of its own.
 */
const UNIT = C ** -0.25, INNER = B * UNIT ** 2 / 2, OUTER = A - INNER ** 2;

export interface MuonOptions extends StepOptions {
  /** The rate of the matrices. `learningRate` is that of all else. */
  matrixRate: number;
}

export interface MatrixShape {
  rows: number;
  columns: number;
}

export class Muon implements Disposable {
  readonly #adamW: Optimizer;
  readonly #matrices: (MatrixShape & { stack: string; momentum: Float32Array })[] = [];

  constructor(readonly weights: Parameters) {
    this.#adamW = new Optimizer(weights);
    for (const [stack, { members, size, isMatrix }] of groupStacks(weights.shapes)) {
      if (!isMatrix || stack === EMBEDDING || stack === UNTIED_HEAD) continue;
      const [, columns] = weights.shapes.get(members[0].name)!;
      const momentum = new Float32Array(size);
      this.#matrices.push({ stack, rows: size / columns, columns, momentum });
    }
  }

  /** Steps along a gradient of `weights.flat`, which it overwrites. One that is not finite is skipped. */
  async step(gradient: Float32Array, { matrixRate, ...options }: MuonOptions): Promise<void> {
    const { weights } = this;
    if (!Number.isFinite(frobeniusNorm(gradient))) return;
    for (const { stack, momentum, ...shape } of this.#matrices) {
      const start = weights.offsetOf(stack),
        own = gradient.subarray(start, start + momentum.length);
      advanceMomentum(momentum, own);
      const rate = matrixRate * Math.sqrt(Math.max(1, shape.rows / shape.columns));
      addOrthogonalized(weights.backend, weights.get(stack), own, shape, -rate);
      // With no gradient, AdamW only decays this matrix.
      own.fill(0);
    }
    await this.#adamW.step(gradient, options);
  }

  [Symbol.dispose](): void {
    this.#adamW[Symbol.dispose]();
  }
}

/** Adds a gradient to the momentum, and replaces it with Nesterov's direction. */
function advanceMomentum(momentum: Float32Array, gradient: Float32Array): void {
  for (let i = 0; i < gradient.length; i++) {
    gradient[i] += MOMENTUM * (momentum[i] = MOMENTUM * momentum[i] + gradient[i]);
  }
}

/** Adds `factor` times the nearly orthogonal matrix that has `matrix`'s singular vectors. */
export function addOrthogonalized(
  backend: Backend,
  target: DeviceArray,
  matrix: Float32Array,
  { rows, columns }: MatrixShape,
  factor: number,
): void {
  const norm = frobeniusNorm(matrix);
  if (norm === 0) return;
  using scope = new Scope(backend);
  // The Gram matrix is taken on the shorter side, where it is cheaper.
  const isTall = rows > columns, side = Math.min(rows, columns), long = Math.max(rows, columns);
  const diagonal = (value: number): DeviceArray => {
    const values = new Float32Array(side * side);
    for (let i = 0; i < side; i++) values[i * (side + 1)] = value;
    return scope.upload(values);
  };
  const multiply = (
    square: DeviceArray,
    y: DeviceArray,
    c: DeviceArray,
    accumulate: boolean,
  ): void =>
    backend.matmul({
      layout: "nn",
      ...isTall ? { a: y, b: square } : { a: square, b: y },
      ...{ c, m: rows, n: columns, k: side, accumulate },
    });

  const [inner, outer] = [diagonal(INNER), diagonal(OUTER)];
  const [gram, step] = [scope.allocate(side * side), scope.allocate(side * side)];
  const square = { m: side, n: side, accumulate: true };
  let y = scope.allocate(matrix.length), spare = scope.upload(matrix);
  multiply(diagonal(1 / (norm * UNIT)), spare, y, false);
  for (let i = 0; i < NEWTON_SCHULZ_STEPS; i++) {
    backend.copy(inner, gram);
    backend.matmul({ layout: isTall ? "tn" : "nt", a: y, b: y, c: gram, k: long, ...square });
    backend.copy(outer, step);
    backend.matmul({ layout: "nn", a: gram, b: gram, c: step, k: side, ...square });
    multiply(step, y, spare, false);
    [y, spare] = [spare, y];
  }
  multiply(diagonal(factor * UNIT), y, target, true);
}

function frobeniusNorm(values: Float32Array): number {
  let sum = 0;
  for (let i = 0; i < values.length; i++) sum += values[i] * values[i];
  return Math.sqrt(sum);
}
