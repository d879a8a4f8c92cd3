/** How a caller follows and stops a run. */

import type { Config } from "./config/schema.ts";
import type { Metrics } from "./metrics/iteration.ts";

/** What a run is doing. Later releases may add phases. */
export type Progress =
  | { phase: "start"; run: string; config: Config; backend: "cpu" | "webgpu"; device: string }
  | { phase: "download"; file: string; done: number; total: number }
  | { phase: "prepare"; step: string }
  | { phase: "memory"; bytes: number; budget: number; parts: Record<string, number> }
  | { phase: "warning"; message: string }
  | { phase: "demonstrations"; done: number; total: number; loss: number }
  | { phase: "format"; done: number; total: number; loss: number }
  | { phase: "warm-start"; done: number; total: number; loss: number }
  | { phase: "train"; done: number; total: number; metrics: Metrics }
  | { phase: "evaluate"; done: number; total: number };

/** Ways to follow and stop a run. */
export interface Watchers {
  /** Called as the run goes. The warm start counts tokens, training iterations, and an evaluation instances. */
  onProgress?: (progress: Progress) => void;
  /** Stops the work within seconds, and throws the signal's reason. A run saves its last whole iteration. */
  signal?: AbortSignal;
}

/** Returns a function that reports a warning to the watchers. */
export function warningsTo({ onProgress }: Watchers): (message: string) => void {
  return (message) => onProgress?.({ phase: "warning", message });
}

/** Says that a step begins which has no count of its own, and may take long. */
export function announce({ onProgress }: Watchers, step: string): void {
  onProgress?.({ phase: "prepare", step });
}
