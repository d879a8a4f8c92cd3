/** Keeps long computations responsive. The cpu backend never waits, so nothing else would. */

import { setTimeout } from "node:timers/promises";

/** A pause takes some milliseconds, so quick steps share one. */
const PAUSE_EVERY_MILLISECONDS = 1000;

let pausedAt = -Infinity;

/** Lets timers and signal handlers run, if they have not for a while. Throws once `signal` aborts. */
export async function pauseForEvents(signal?: AbortSignal): Promise<void> {
  if (performance.now() - pausedAt >= PAUSE_EVERY_MILLISECONDS) {
    // Deno notices an operating system's signal in the first sleep, and handles it in the second.
    await setTimeout(0);
    await setTimeout(0);
    pausedAt = performance.now();
  }
  signal?.throwIfAborted();
}
