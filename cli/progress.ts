/** Shows a run's progress: a bar on a terminal, and elsewhere a plain line every few seconds. */

import process from "node:process";
// @ts-types="npm:@types/cli-progress@3.11.6"
import cliProgress from "npm:cli-progress@3.12.0";
import type { Progress } from "../trainers/train.ts";
import type { Metrics } from "../trainers/trainer.ts";
import { count, decimal } from "./numbers.ts";
import { inform } from "./terminal.ts";

const PLAIN_LINE_MILLISECONDS = 5000;
/** The time left is estimated from this many of the latest steps. */
const STEPS_IN_ESTIMATE = 50;

type Counted = Extract<Progress, { total: number }>;

const LABELS: Record<Counted["phase"], { name: string; unit: string }> = {
  "warm-start": { name: "warm start", unit: "tokens" },
  "train": { name: "training", unit: "iterations" },
};

// A run goes on when nobody reads its progress any more.
process.stderr.on("error", () => {});

function newBar({ phase }: Counted): cliProgress.SingleBar {
  const { name, unit } = LABELS[phase], isTerminal = Deno.stderr.isTerminal();
  return new cliProgress.SingleBar({
    format: `${name} ${isTerminal ? "{bar} " : ""}{count} ${unit}, {eta_formatted} left, {detail}`,
    // Until there are two steps to compare, the estimate is not a number.
    formatTime: (seconds, options, rounding) =>
      Number.isFinite(seconds) ? cliProgress.Format.TimeFormat(seconds, options, rounding) : "?",
    barsize: 16,
    etaBuffer: STEPS_IN_ESTIMATE,
    // The bar is cut to the terminal's width. Turning wrapping off would outlive a killed run.
    linewrap: true,
    // Off a terminal, this only saves a blank line.
    clearOnComplete: !isTerminal,
    noTTYOutput: true,
    notTTYSchedule: PLAIN_LINE_MILLISECONDS,
    synchronousUpdate: isTerminal,
  }, cliProgress.Presets.shades_classic);
}

export class ProgressDisplay implements Disposable {
  #current?: { phase: Counted["phase"]; bar: cliProgress.SingleBar };
  #skippedSteps = 0;

  show(progress: Progress): void {
    switch (progress.phase) {
      case "start":
        this.say(`backend: ${progress.backend} (${progress.device})`);
        return this.say(`run folder: ${progress.run}`);
      case "warm-start":
        return this.#advance(progress, `loss ${decimal(progress.loss)}`);
      case "train": {
        const { success } = progress.metrics;
        this.#warnOfSkips(progress.metrics);
        return this.#advance(progress, `success@${success.length} ${decimal(success.at(-1))}`);
      }
      case "evaluate":
        return this.say("evaluating");
    }
  }

  /** Prints a line below the bar. */
  say(text: string): void {
    this.#closeBar();
    inform(text);
  }

  #advance(progress: Counted, detail: string): void {
    const { phase, done, total } = progress;
    const payload = { count: `${count(done)}/${count(total)}`, detail };
    if (this.#current?.phase === phase) return this.#current.bar.update(done, payload);
    this.#closeBar();
    this.#current = { phase, bar: newBar(progress) };
    this.#current.bar.start(total, done, payload);
  }

  /** Warns at the first skipped step, and again each time that their number has doubled. */
  #warnOfSkips({ iteration, skippedSteps }: Metrics): void {
    const before = this.#skippedSteps;
    this.#skippedSteps += skippedSteps;
    if (Math.clz32(this.#skippedSteps) === Math.clz32(before)) return;
    this.say(
      `warning: steps skipped for a non-finite gradient: ${this.#skippedSteps} by iteration ` +
        `${iteration}. Try a lower update.learningRate or credit.rewardScale.`,
    );
  }

  #closeBar(): void {
    this.#current?.bar.stop();
    this.#current = undefined;
  }

  [Symbol.dispose](): void {
    this.#closeBar();
  }
}
