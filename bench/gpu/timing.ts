/** Timing of work on a GPU by the host's clock, which needs no feature of the adapter. */

import { stopwatch } from "../peers/subject.ts";

export const figure = (value: number): string => `${Number(value.toPrecision(3))}`;

/**
 * Returns the seconds of one `call`. The calls are doubled until they take `least` seconds more than
 * a `wait` alone, so that the 12 ms of that wait do not matter.
 */
export async function timeCall(
  call: () => void,
  wait: () => Promise<unknown>,
  least: number,
): Promise<number> {
  const time = async (count: number): Promise<number> => {
    const elapsed = stopwatch();
    for (let i = 0; i < count; i++) call();
    await wait();
    return elapsed();
  };
  // The first call compiles and tunes its shaders.
  await time(1);
  const idle = Math.min(await time(0), await time(0));
  for (let count = 1;; count *= 2) {
    const seconds = await time(count) - idle;
    if (seconds >= least) return seconds / count;
  }
}
