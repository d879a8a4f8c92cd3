/**
 * Runs rollouts as ordinary async functions and batches their calls to models. A batch is served
 * once every rollout is waiting, in rollout order, so it never depends on how long an environment took.
 */

import type { Decision } from "../../models/loss.ts";
import type { Request, Sampler } from "../../models/sampler.ts";
import type { Ask } from "./player.ts";

interface PendingCall {
  task: number;
  sampler: Sampler;
  /** All are moves, or all are free text. */
  requests: readonly Request[];
  resolve(decisions: Decision[][]): void;
  reject(reason: unknown): void;
}

/**
 * Runs `count` tasks to their end, at most `atOnce` at a time. If one fails, the rest are stopped
 * and its error is thrown.
 */
export async function inLockstep<T>(
  count: number,
  start: (task: number, askFor: (sampler: Sampler) => Ask) => Promise<T>,
  atOnce = count,
): Promise<T[]> {
  let waiting: PendingCall[] = [],
    started = 0,
    running = 0,
    failure: { error: unknown } | undefined;
  let wake = (): void => {};
  const wakeIfAllWait = (): void => {
    if (waiting.length >= running) wake();
  };

  const results = new Array<T>(count);
  const startNext = (): void => {
    const task = started++;
    running++;
    const askFor = (sampler: Sampler): Ask => (requests) =>
      new Promise((resolve, reject) => {
        waiting.push({ task, sampler, requests, resolve, reject });
        wakeIfAllWait();
      });
    start(task, askFor).then((result) => results[task] = result, (error) => failure ??= { error })
      .then(() => {
        running--;
        if (started < count && !failure) startNext();
        wakeIfAllWait();
      });
  };
  while (started < Math.min(count, atOnce)) startNext();

  while (running > 0) {
    if (waiting.length < running) {
      await new Promise<void>((resolve) => wake = resolve);
      continue;
    }
    const served = new Set(nextBatch(waiting.sort((a, b) => a.task - b.task)));
    waiting = waiting.filter((call) => !served.has(call));
    try {
      if (failure) throw failure.error;
      await serve([...served]);
    } catch (error) {
      failure ??= { error };
      for (const { reject } of served) reject(error);
    }
  }
  if (failure) throw failure.error;
  return results;
}

/** The calls to serve next. If not all fit in the KV cache, the earliest rollouts go first and finish. */
function nextBatch(waiting: readonly PendingCall[]): readonly PendingCall[] {
  const fitting = [...Map.groupBy(waiting, ({ sampler }) => sampler)].flatMap(([sampler, own]) => {
    let room = sampler.fitting(own.flatMap(({ requests }) => requests));
    return own.filter(({ requests }, index) => (room -= requests.length) >= 0 || index === 0);
  });
  // Free text waits until no move does, so that all reflections are decoded together.
  const moves = fitting.filter(({ requests }) => requests[0].allowed);
  return moves.length > 0 ? moves : fitting;
}

async function serve(calls: readonly PendingCall[]): Promise<void> {
  const batches = [...Map.groupBy(calls, ({ sampler }) => sampler)];
  const answers: Decision[][][] = [];
  for (const [sampler, batch] of batches) {
    answers.push(await sampler.sample(batch.flatMap(({ requests }) => requests)));
  }
  batches.forEach(([, batch], b) => {
    let next = 0;
    for (const { requests, resolve } of batch) {
      resolve(answers[b].slice(next, next += requests.length));
    }
  });
}
