/** Finds the fastest matmul variant on the adapter at hand. */

import { RandomStream } from "../random.ts";
import type { Launcher } from "./launcher.ts";
import { asMatrix } from "./matrix.ts";
import { createView } from "./memory.ts";
import { multiply, type Product } from "./product.ts";
import { MATMUL_VARIANTS, type Tiling } from "./tilings.ts";

/** The products to time, which are large enough to stand out from the 12 ms that a read takes. */
const PROBES = {
  software: { m: 512, n: 128, k: 128, repeats: 4 },
  hardware: { m: 1024, n: 1024, k: 1024, repeats: 12 },
} as const;

export async function fastestMatmul(
  launcher: Launcher,
  isSoftware: boolean,
): Promise<string> {
  const { memory } = launcher;
  const { m, n, k, repeats } = isSoftware ? PROBES.software : PROBES.hardware;
  using a = launcher.scratch(m * k);
  using b = launcher.scratch(n * k);
  using c = launcher.scratch(m * n);
  const random = new RandomStream(0);
  for (const operand of [a, b]) {
    memory.write(
      operand,
      new Float32Array(operand.length).map(() => random.float() - 0.5),
    );
  }
  const product: Product = {
    layout: "nt",
    a: asMatrix(a, m, k),
    b: asMatrix(b, n, k),
    c: asMatrix(c, m, n),
    accumulate: false,
  };

  async function run(
    tiling: Tiling,
    times: number,
  ): Promise<{ bits: Uint32Array; elapsed: number }> {
    const start = performance.now();
    for (let i = 0; i < times; i++) multiply(launcher, tiling, product);
    const [corner] = await memory.read([createView(c, 0, 16 * n)]);
    return { bits: new Uint32Array(corner), elapsed: performance.now() - start };
  }

  let expected: Uint32Array | undefined;
  let best = { name: "", elapsed: Infinity };
  for (const [name, tiling] of Object.entries(MATMUL_VARIANTS)) {
    const { bits } = await run(tiling, 1); // Also compiles it.
    // A driver may reorder one variant's sums. If timing could choose it, runs would differ.
    expected ??= bits;
    if (!expected.every((word, i) => word === bits[i])) continue;
    const { elapsed } = await run(tiling, repeats);
    if (elapsed < best.elapsed) best = { name, elapsed };
  }
  return best.name;
}
