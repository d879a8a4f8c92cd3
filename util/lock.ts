/** File locks between processes. */

import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const LOCK_POLL_MILLISECONDS = 100;

/** Waits until no other process holds the lock, and holds it until the result is disposed of. */
export async function waitForLock(path: string, signal?: AbortSignal): Promise<Disposable> {
  await Deno.mkdir(dirname(path), { recursive: true });
  using unlocked = new DisposableStack();
  const file = unlocked.use(await Deno.open(path, { create: true, write: true }));
  // A blocking `lock` could not be interrupted.
  while (!await file.tryLock(true)) {
    signal?.throwIfAborted();
    await sleep(LOCK_POLL_MILLISECONDS);
  }
  return unlocked.move();
}
