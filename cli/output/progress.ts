/** Shows a run's progress: a bar on a terminal, and elsewhere a plain line every few seconds. */

import process from "node:process";
// @ts-types="npm:@types/cli-progress@3.11.6"
import cliProgress from "npm:cli-progress@3.12.0";
import { count, decimal, size } from "../../report/numbers.ts";
import type { Progress } from "../../trainers/train.ts";
import { withoutControls } from "../../util/text.ts";
import { beforeNextLine, inform, wrap } from "./terminal.ts";

/** The time between redraws of the bar, and between plain lines. */
const REDRAW_MILLISECONDS = { terminal: 200, plain: 5000 };
/** The time left is estimated from this many of the latest steps. */
const STEPS_IN_ESTIMATE = 50;
/** The smallest download that gets a bar: a smaller one ends before the bar could be read. */
const MIN_SHOWN_BYTES = 1e5;

const SLOW_STEP_MILLISECONDS = 2000;

/** The progress of one task. Each name gets its own bar, and `done` may be a fraction. */
interface Step {
  name: string;
  unit: string;
  done: number;
  /** The amount to do, or 0 if that is unknown. */
  total: number;
  detail?: string;
}

// A run goes on when nobody reads its progress any more.
process.stderr.on("error", () => {});

function createBar(hasTotal: boolean): cliProgress.SingleBar {
  const isTerminal = Deno.stderr.isTerminal();
  return new cliProgress.SingleBar({
    format: (hasTotal
      ? `{name} ${isTerminal ? "{bar} " : ""}{count}, {eta_formatted} left{detail}`
      : "{name} {count}") + " [{duration_formatted}]",
    // Until there are two steps to compare, the estimate is not a number.
    formatTime: (seconds, options) =>
      Number.isFinite(seconds) ? cliProgress.Format.TimeFormat(seconds, options, 1) : "?",
    barsize: 16,
    etaBuffer: STEPS_IN_ESTIMATE,
    // The bar is cut to the terminal's width. Turning wrapping off would outlive a killed run.
    linewrap: true,
    // Off a terminal nothing is cleared, and this setting only avoids a blank line.
    clearOnComplete: !isTerminal,
    noTTYOutput: true,
    notTTYSchedule: REDRAW_MILLISECONDS.plain,
    synchronousUpdate: false,
  }, cliProgress.Presets.shades_classic);
}

export class ProgressDisplay implements Disposable {
  #current?: { name: string; done: number; bar: cliProgress.SingleBar };
  #drawnAt = 0;
  /** Shows a step that has no count, unless it ends quickly. */
  #slowStep?: ReturnType<typeof setTimeout>;

  show(progress: Progress): void {
    if (progress.phase !== "warning") clearTimeout(this.#slowStep);
    switch (progress.phase) {
      case "prepare": {
        const step = { name: progress.step, unit: "", done: 0, total: 0 };
        this.#slowStep = setTimeout(() => this.advance(step), SLOW_STEP_MILLISECONDS);
        return;
      }
      case "start":
        this.say(`backend: ${progress.backend} (${progress.device})`);
        return this.say(`run folder: ${progress.run}`);
      case "download": {
        const { file, done, total } = progress;
        if (Math.max(done, total) < MIN_SHOWN_BYTES) return;
        const [doneMb, totalMb] = [done, total].map((bytes) => Math.ceil(bytes / 1e6));
        return this.advance({ name: file, unit: "MB", done: doneMb, total: totalMb });
      }
      case "memory": {
        const { bytes, budget, parts } = progress;
        const shares = Object.entries(parts).map(([name, part]) => `${name} ${size(part)}`);
        return this.say(
          wrap(`memory: needs about ${size(bytes)} of ${size(budget)} (${shares.join(", ")})`),
        );
      }
      case "warning":
        return this.say(wrap(`warning: ${progress.message}`));
      case "warm-start": {
        const detail = `loss ${decimal(progress.loss)}`;
        return this.advance({ ...progress, name: "warm start", unit: "tokens", detail });
      }
      case "demonstrations":
      case "format": {
        const detail = `loss ${decimal(progress.loss)}`;
        return this.advance({ ...progress, name: progress.phase, unit: "steps", detail });
      }
      case "train": {
        const { success } = progress.metrics;
        const detail = `success@${success.length} ${decimal(success.at(-1))}`;
        return this.advance({ ...progress, name: "training", unit: "iterations", detail });
      }
      case "evaluate":
        return this.advance({ ...progress, name: "evaluating", unit: "instances" });
    }
  }

  /** Prints a line below the bar. */
  say(text: string): void {
    inform(text);
  }

  advance({ name, unit, done, total, detail }: Step): void {
    const payload = {
      name: withoutControls(name),
      count: unit && `${count(Math.floor(done))}${total > 0 ? `/${count(total)}` : ""} ${unit}`,
      detail: detail ? `, ${detail}` : "",
    };
    if (this.#current?.name !== name) {
      this.#closeBar();
      const bar = createBar(total > 0).on("redraw-post", () => this.#drawnAt = Date.now());
      this.#current = { name, done, bar };
      beforeNextLine(() => this.#closeBar());
      return bar.start(total, done, payload);
    }
    const current = this.#current;
    // Repeats, of which a download brings thousands, would crowd out the estimate's steps.
    if (done !== current.done) current.bar.update(current.done = done, payload);
    // The bar's own timer cannot fire while the cpu backend computes.
    const interval = REDRAW_MILLISECONDS[Deno.stderr.isTerminal() ? "terminal" : "plain"];
    if (Date.now() - this.#drawnAt >= interval) current.bar.render();
  }

  #closeBar(): void {
    this.#current?.bar.stop();
    this.#current = undefined;
  }

  [Symbol.dispose](): void {
    clearTimeout(this.#slowStep);
    this.#closeBar();
  }
}
