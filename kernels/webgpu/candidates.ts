/**
 * Finds the tilings that timing may choose among. A driver may reorder the sums of one, and then two
 * runs could differ.
 */

import { RandomStream } from "../random.ts";
import type { Launcher } from "./launcher.ts";
import { asMatrix } from "./matrix.ts";
import { multiply } from "./product.ts";
import { MATMUL_VARIANTS } from "./tilings.ts";

const SIZE = 64;

/** The names of the tilings that give the same bits as the first on this device. */
export async function findCandidates(launcher: Launcher): Promise<string[]> {
  using arrays = new DisposableStack();
  const random = new RandomStream(0), { memory } = launcher;
  const [a, b] = [0, 1].map(() => {
    const array = arrays.use(launcher.scratch(SIZE * SIZE));
    memory.write(array, new Float32Array(array.length).map(() => random.float() - 0.5));
    return asMatrix(array, SIZE, SIZE);
  });
  const products = Object.values(MATMUL_VARIANTS).map((tiling) => {
    const c = asMatrix(arrays.use(launcher.scratch(SIZE * SIZE)), SIZE, SIZE);
    multiply(launcher, () => ({ tiling }), { layout: "nt", a, b, c, accumulate: false });
    return c.array;
  });
  const bits = (await memory.read(products)).map((contents) => new Uint32Array(contents));
  return Object.keys(MATMUL_VARIANTS)
    .filter((_, index) => bits[index].every((word, i) => word === bits[0][i]));
}
