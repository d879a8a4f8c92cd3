/**
 * File locks between processes. A lock is an flock on a file, and a second file beside it that names
 * the owner. On a file system with no flock, that owner file alone keeps others out.
 */

import { hostname } from "node:os";
import { dirname } from "node:path";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "npm:zod@4.6.7";

const POLL_MILLISECONDS = 100;
const HEARTBEAT_MILLISECONDS = 5000;
/** An owner that has not touched its file for this long is taken to be dead. */
export const STALE_MILLISECONDS = 120_000;

const ownerSchema = z.object({ host: z.string().optional(), pid: z.int(), hasFlock: z.boolean() });

export interface Lock extends Disposable {
  /** False once the lock's folder has been moved or deleted, or another process has taken over. */
  isHeld(): boolean;
}

/** The result of `act`, or undefined if it throws. */
function attempt<T>(act: () => T): T | undefined {
  try {
    return act();
  } catch {
    return undefined;
  }
}

/** Whether a process of this machine is known to have ended. Without permission, it is not known. */
function hasEnded(pid: number): boolean {
  try {
    if (Deno.permissions.querySync({ name: "run" }).state === "granted") process.kill(pid, 0);
    return false;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "ESRCH";
  }
}

/** Whether an owner file was left behind by a process that no longer holds the lock. */
function isAbandoned(path: string, host: string | undefined, hasFlock: boolean): boolean {
  const touched = attempt(() => Deno.statSync(path).mtime);
  if (!touched) return false;
  const owner = attempt(() => ownerSchema.parse(JSON.parse(Deno.readTextFileSync(path))));
  // Whoever held the flock before has let go of it.
  if (hasFlock && owner?.hasFlock !== false) return true;
  if (host !== undefined && owner?.host === host && hasEnded(owner.pid)) return true;
  return Date.now() - touched.getTime() > STALE_MILLISECONDS;
}

/** Takes the lock until the result is disposed of. Undefined if another process has it. */
export async function tryLock(path: string): Promise<Lock | undefined> {
  await Deno.mkdir(dirname(path), { recursive: true });
  using held = new DisposableStack();
  const file = held.use(await Deno.open(path, { create: true, write: true }));
  // File systems differ in the error with which they say that they have no flock.
  const flock = await file.tryLock(true).catch(() => "unsupported");
  if (!flock) return undefined;

  const mayAsk = Deno.permissions.querySync({ name: "sys", kind: "hostname" }).state === "granted";
  const host = mayAsk ? hostname() : undefined, hasFlock = flock === true;
  const ownerFile = `${path}.owner`;
  const owner = JSON.stringify({ host, pid: Deno.pid, hasFlock, id: crypto.randomUUID() });
  if (isAbandoned(ownerFile, host, hasFlock)) attempt(() => Deno.removeSync(ownerFile));
  try {
    Deno.writeTextFileSync(ownerFile, owner, { createNew: true });
  } catch (error) {
    if (error instanceof Deno.errors.AlreadyExists) return undefined;
    throw error;
  }

  const isHeld = (): boolean => attempt(() => Deno.readTextFileSync(ownerFile)) === owner;
  const heartbeat = setInterval(() => {
    if (isHeld()) attempt(() => Deno.utimeSync(ownerFile, new Date(), new Date()));
  }, HEARTBEAT_MILLISECONDS);
  Deno.unrefTimer(heartbeat);
  held.defer(() => {
    clearInterval(heartbeat);
    if (isHeld()) attempt(() => Deno.removeSync(ownerFile));
  });
  return Object.assign(held.move(), { isHeld });
}

/** Waits until no other process holds the lock, and holds it until the result is disposed of. */
export async function waitForLock(path: string, signal?: AbortSignal): Promise<Disposable> {
  // A blocking flock could not be interrupted.
  for (;; await sleep(POLL_MILLISECONDS)) {
    const lock = await tryLock(path);
    if (lock) return lock;
    signal?.throwIfAborted();
  }
}
