export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

/** The sum of `weights[i] * values[i]`. */
export function dot(weights: readonly number[], values: readonly number[]): number {
  return weights.reduce((total, weight, index) => total + weight * values[index], 0);
}

/** With the weights laid end to end, the index of the one that covers `position`. */
export function indexAt(weights: readonly number[], position: number): number {
  const index = weights.findIndex((weight) => (position -= weight) < 0);
  // Rounding can leave the weights a little short of the position.
  return index >= 0 ? index : weights.findLastIndex((weight) => weight > 0);
}

/** `entry(1)`, `entry(2)`, … up to the number of attempts. */
export function perAttempt(attempts: number, entry: (attempt: number) => number): number[] {
  return Array.from({ length: attempts }, (_, index) => entry(index + 1));
}
