// AdamW over flat arrays whose length is a multiple of 4, in two passes: partial sums of the squared
// gradient, then the step. The number of partial sums depends only on the length.

import { dot, madd, shareStart } from "./simd.ts";

export function sumSquares(
  task: usize,
  tasks: usize,
  _scratch: usize,
  x: usize,
  partials: usize,
  length: usize,
): void {
  const start = shareStart(length / 4, task, tasks), end = shareStart(length / 4, task + 1, tasks);
  store<f32>(partials + task * 4, dot(x + start * 16, x + start * 16, (end - start) * 4));
}

export function adamW(
  task: usize,
  tasks: usize,
  _scratch: usize,
  weights: usize,
  gradients: usize,
  mean: usize,
  variance: usize,
  partials: usize,
  norm: usize,
  length: usize,
  step: f64,
  learningRate: f64,
  beta1: f64,
  beta2: f64,
  epsilon: f32,
  weightDecay: f64,
  maxNorm: f64,
): void {
  let squares: f64 = 0;
  for (let i: usize = 0; i < tasks; i++) squares += load<f32>(partials + i * 4);
  if (task == 0) store<f32>(norm, f32(sqrt(squares)));
  if (!isFinite(squares)) return;

  const clip = f32x4.splat(f32(min(1, maxNorm / (sqrt(squares) + 1e-6))));
  const keepMean = f32x4.splat(f32(beta1)), takeMean = f32x4.splat(f32(1 - beta1));
  const keepSquare = f32x4.splat(f32(beta2)), takeSquare = f32x4.splat(f32(1 - beta2));
  const stride = f32x4.splat(f32(-learningRate / (1 - beta1 ** step)));
  const unbias = f32x4.splat(f32(1 / sqrt(1 - beta2 ** step)));
  const decay = f32x4.splat(f32(1 - learningRate * weightDecay));
  const end = shareStart(length / 4, task + 1, tasks) * 16;
  for (let at = shareStart(length / 4, task, tasks) * 16; at < end; at += 16) {
    const gradient = f32x4.mul(v128.load(gradients + at), clip);
    const square = f32x4.mul(gradient, gradient);
    const m = madd(gradient, takeMean, f32x4.mul(v128.load(mean + at), keepMean));
    const v = madd(square, takeSquare, f32x4.mul(v128.load(variance + at), keepSquare));
    const direction = f32x4.div(m, madd(f32x4.sqrt(v), unbias, f32x4.splat(epsilon)));
    v128.store(mean + at, m), v128.store(variance + at, v);
    v128.store(weights + at, madd(direction, stride, f32x4.mul(v128.load(weights + at), decay)));
  }
}
