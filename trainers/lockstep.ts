/**
 * Runs rollouts as ordinary async functions and batches their calls to models. A batch is served
 * once every rollout is waiting, in rollout order, so it never depends on how long an environment took.
 */

import type { Decision } from "../models/loss.ts";
import type { Request, Sampler } from "../models/sampler.ts";
import type { Ask } from "./player.ts";

interface Ticket {
  task: number;
  sampler: Sampler;
  request: Request;
  resolve(decisions: Decision[]): void;
  reject(reason: unknown): void;
}

/** Runs `count` tasks to their end. If one fails, the rest are stopped and its error is thrown. */
export async function inLockstep<T>(
  count: number,
  start: (task: number, askOf: (sampler: Sampler) => Ask) => Promise<T>,
): Promise<T[]> {
  let waiting: Ticket[] = [], running = count, failure: { error: unknown } | undefined;
  let wake = (): void => {};
  const nudge = (): void => {
    if (waiting.length >= running) wake();
  };

  const results = new Array<T>(count);
  for (let task = 0; task < count; task++) {
    const askOf = (sampler: Sampler): Ask => (request) =>
      new Promise((resolve, reject) => {
        waiting.push({ task, sampler, request, resolve, reject });
        nudge();
      });
    start(task, askOf).then((result) => results[task] = result, (error) => failure ??= { error })
      .then(() => {
        running--;
        nudge();
      });
  }

  while (running > 0) {
    if (waiting.length < running) {
      await new Promise<void>((resolve) => wake = resolve);
      continue;
    }
    // Free text waits until no move does, so that all reflections are decoded together.
    const moves = waiting.filter(({ request }) => request.allowed);
    const served = (moves.length > 0 ? moves : waiting).sort((a, b) => a.task - b.task);
    waiting = moves.length > 0 ? waiting.filter(({ request }) => !request.allowed) : [];
    try {
      if (failure) throw failure.error;
      await serve(served);
    } catch (error) {
      failure ??= { error };
      for (const { reject } of served) reject(error);
    }
  }
  if (failure) throw failure.error;
  return results;
}

async function serve(tickets: readonly Ticket[]): Promise<void> {
  const batches = [...Map.groupBy(tickets, ({ sampler }) => sampler)];
  const answers: Decision[][][] = [];
  for (const [sampler, batch] of batches) {
    answers.push(await sampler.sample(batch.map(({ request }) => request)));
  }
  batches.forEach(([, batch], b) =>
    batch.forEach(({ resolve }, index) => resolve(answers[b][index]))
  );
}
