/** The cpu backend never waits, so long work must stop now and then for timers and signal handlers. */

import { setImmediate, setTimeout } from "node:timers/promises";

/** A sleep takes some milliseconds, so quick steps share one. */
const SLEEP_EVERY_MILLISECONDS = 500;

let sleptAt = -Infinity;

/** Deno can overlook a signal for dozens of turns of its event loop, unless the loop sleeps. */
export async function pauseForEvents(): Promise<void> {
  if (performance.now() - sleptAt < SLEEP_EVERY_MILLISECONDS) return await setImmediate();
  // The first sleep notices the signal, and its handler has run by the end of the second.
  await setTimeout(0);
  await setTimeout(0);
  sleptAt = performance.now();
}
