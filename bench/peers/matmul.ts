/** Rematch's side of `matmul-cpu`. */

import type { Backend } from "../../kernels/backend.ts";
import { Scope } from "../../kernels/scope.ts";
import type { Recorded } from "./race.ts";
import { stopwatch } from "./subject.ts";

export const ROWS = 384;
/** [outputs, inputs] of SmolLM2-135M's stacked projections: qkv, o, gate and up, down. */
export const PROJECTIONS = [[960, 576], [576, 576], [3072, 576], [576, 1536]] as const;
const REPETITIONS = 40;
export const MATMUL_FLOPS = REPETITIONS *
  PROJECTIONS.reduce((sum, [n, k]) => sum + 2 * ROWS * n * k, 0);

/** The values of an operand, which matmul.py makes in the same way. */
function operand(length: number): Float32Array {
  return new Float32Array(length).map((_, i) => i * 7919 % 2003 / 1001 - 1);
}

/** The four products of one layer's forward pass, in f32. */
export async function layerProducts(backend: Backend): Promise<Recorded> {
  using scope = new Scope(backend);
  const products = PROJECTIONS.map(([n, k]) => {
    const [a, b] = [ROWS, n].map((lines) => scope.upload(operand(lines * k)));
    return {
      layout: "nt",
      a,
      b,
      c: scope.zeros(ROWS * n),
      m: ROWS,
      n,
      k,
      accumulate: false,
    } as const;
  });
  await backend.read([]);
  const elapsed = stopwatch();
  for (let i = 0; i < REPETITIONS; i++) products.forEach((product) => backend.matmul(product));
  await backend.read([]);
  const whole = elapsed();

  const results = await backend.read(products.map(({ c }) => c));
  const norms = results.map((result, index) => [
    `norm ${index}`,
    Math.sqrt(new Float32Array(result).reduce((sum, value) => sum + value * value, 0)),
  ]);
  return {
    seconds: { whole },
    values: Object.fromEntries(norms),
    work: { shapes: products.map(({ m, n, k }) => [m, n, k]), repetitions: REPETITIONS },
  };
}
