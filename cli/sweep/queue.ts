/** Runs a sweep's runs side by side. Of those with one warm start, one makes it and the others wait. */

import { setTimeout as sleep } from "node:timers/promises";
import { memoryBudget } from "../../trainers/config/memory.ts";
import type { SweepRun } from "./plan.ts";
import { hasBase, readProgress, type Resources, trainRun } from "./run.ts";

const POLL_MILLISECONDS = 1000;
const GB = 1e9;
/** By default, no more runs go at once than can have this much memory each. */
const MIN_BYTES_PER_RUN = GB;
/** The most that the `threads` setting allows. */
const MAX_THREADS = 64;

/** How many runs go at once, and what each gets. A pretrained model or a GPU takes the whole machine. */
export function divideMachine(
  runs: readonly SweepRun[],
  wanted?: number,
  cores = navigator.hardwareConcurrency,
): { jobs: number; resources: Resources } {
  const configs = runs.map(({ config }) => config);
  const bytes = memoryBudget({ ...configs[0], memoryBudget: undefined });
  const fitting = Math.min(
    ...configs.map(({ threads = 1, memoryBudget: gigabytes }) =>
      Math.min(cores / threads, bytes / (gigabytes ? gigabytes * GB : MIN_BYTES_PER_RUN))
    ),
  );
  const isLarge = runs.some(({ isPretrained, config }) =>
    isPretrained || config.backend === "webgpu"
  );
  const jobs = Math.min(runs.length, wanted ?? (isLarge ? 1 : Math.max(1, Math.floor(fitting))));
  const threads = Math.min(MAX_THREADS, Math.max(1, Math.floor(cores / jobs)));
  return { jobs, resources: jobs > 1 ? { threads, memoryBudget: bytes / jobs / GB } : {} };
}

export interface QueueOptions {
  jobs: number;
  resources: Resources;
  /** Stops the runs, each of which saves its last whole iteration. */
  signal: AbortSignal;
  /** Gets the number of runs that have ended, plus the shares of those that are running. */
  onProgress(done: number): void;
  /** Called for a run that has finished, or else has failed with `error`. The others go on. */
  onEnd(run: SweepRun, error?: unknown): void | Promise<void>;
}

/** Trains the runs that are not done. It returns once none is running, also after an abort. */
export async function runQueue(
  runs: readonly SweepRun[],
  { jobs, resources, signal, onProgress, onEnd }: QueueOptions,
): Promise<void> {
  const waiting = new Set(runs.filter(({ isDone }) => !isDone));
  const running = new Map<SweepRun, Promise<unknown>>();
  const sharing = Map.groupBy(runs, (run) => run.warmStart ?? run);

  const startIfReady = async (run: SweepRun): Promise<void> => {
    const peers = sharing.get(run.warmStart ?? run)!;
    const haveBase = await Promise.all(peers.map(hasBase)), donor = peers[haveBase.indexOf(true)];
    if (!donor && peers.some((peer) => running.has(peer))) return;
    waiting.delete(run);
    const ended = trainRun(run, { resources, donor, signal })
      .then(() => onEnd(run), (error) => signal.aborted ? undefined : onEnd(run, error));
    running.set(run, ended.finally(() => running.delete(run)));
  };

  while (running.size > 0 || (waiting.size > 0 && !signal.aborted)) {
    for (const run of waiting) if (running.size < jobs && !signal.aborted) await startIfReady(run);
    const ended = runs.length - waiting.size - running.size;
    const shares = await Promise.all([...running.keys()].map(readProgress));
    if (!signal.aborted) onProgress(shares.reduce((sum, share) => sum + share, ended));
    if (running.size > 0) await Promise.race([...running.values(), sleep(POLL_MILLISECONDS)]);
  }
}
