/** Shows a run's progress: a bar on a terminal, and elsewhere a plain line every few seconds. */

import process from "node:process";
// @ts-types="npm:@types/cli-progress@3.11.6"
import cliProgress from "npm:cli-progress@3.12.0";
import { count, decimal, size } from "../../report/numbers.ts";
import type { Progress } from "../../trainers/train.ts";
import { withoutControls } from "../../util/text.ts";
import { inform, wrap } from "./terminal.ts";

const PLAIN_LINE_MILLISECONDS = 5000;
/** The time left is estimated from this many of the latest steps. */
const STEPS_IN_ESTIMATE = 50;
/** A download of less is over before a bar could be read. */
const MIN_SHOWN_BYTES = 1e5;

/** The default's. Its iteration waits longer for its reads of a GPU than it takes on `cpu`. */
const SMALL_MODEL = { width: 64, layers: 3 };
const SMALL_MODEL_HINT = "hint: a model this small usually trains faster with --backend cpu, " +
  "as Deno takes 12 ms for every read from a GPU";

/** How far a task has come. Each name gets its own bar. */
interface Step {
  name: string;
  unit: string;
  done: number;
  /** 0 if it is unknown. */
  total: number;
  detail?: string;
}

// A run goes on when nobody reads its progress any more.
process.stderr.on("error", () => {});

function newBar(hasTotal: boolean): cliProgress.SingleBar {
  const isTerminal = Deno.stderr.isTerminal();
  return new cliProgress.SingleBar({
    format: hasTotal
      ? `{name} ${isTerminal ? "{bar} " : ""}{count}, {eta_formatted} left{detail}`
      : "{name} {count}",
    // Until there are two steps to compare, the estimate is not a number.
    formatTime: (seconds, options) =>
      Number.isFinite(seconds) ? cliProgress.Format.TimeFormat(seconds, options, 1) : "?",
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

function isWastedOnGpu({ backend, config }: Extract<Progress, { phase: "start" }>): boolean {
  const { width, layers } = config.builtin;
  return backend === "webgpu" && config.backend === "auto" && config.model === undefined &&
    width <= SMALL_MODEL.width && layers <= SMALL_MODEL.layers;
}

export class ProgressDisplay implements Disposable {
  #current?: { name: string; done: number; bar: cliProgress.SingleBar };

  show(progress: Progress): void {
    switch (progress.phase) {
      case "start":
        this.say(`backend: ${progress.backend} (${progress.device})`);
        if (isWastedOnGpu(progress)) this.say(wrap(SMALL_MODEL_HINT));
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
      case "demonstrations": {
        const detail = `loss ${decimal(progress.loss)}`;
        return this.advance({ ...progress, name: "demonstrations", unit: "steps", detail });
      }
      case "train": {
        const { success } = progress.metrics;
        const detail = `success@${success.length} ${decimal(success.at(-1))}`;
        return this.advance({ ...progress, name: "training", unit: "iterations", detail });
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

  advance({ name, unit, done, total, detail }: Step): void {
    const isOpen = this.#current?.name === name;
    // Repeats, of which a download brings thousands, would crowd out the estimate's steps.
    if (isOpen && this.#current?.done === done) return;
    const payload = {
      name: withoutControls(name),
      count: `${count(done)}${total > 0 ? `/${count(total)}` : ""} ${unit}`,
      detail: detail ? `, ${detail}` : "",
    };
    if (!isOpen) this.#closeBar();
    const bar = this.#current?.bar ?? newBar(total > 0);
    this.#current = { name, done, bar };
    if (isOpen) bar.update(done, payload);
    else bar.start(total, done, payload);
  }

  #closeBar(): void {
    this.#current?.bar.stop();
    this.#current = undefined;
  }

  [Symbol.dispose](): void {
    this.#closeBar();
  }
}
