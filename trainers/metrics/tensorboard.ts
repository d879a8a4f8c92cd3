/** A run's metrics as a TensorBoard event file: `Event` protocol buffers in TFRecord frames. */

import { Buffer } from "node:buffer";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import crc32c from "npm:crc-32@1.2.2/crc32c.js";
import { PbfWriter } from "npm:pbf@5.2.1";
import { z } from "npm:zod@4.6.7";
import { exists, readBytes, writeAtomically } from "../../util/fs.ts";
import { parseJson } from "../../util/schema.ts";
import type { Metrics } from "./iteration.ts";
import { comparableAttempts, hasEarlyEnds, type Results } from "./statistics.ts";

const MAX_METRICS_BYTES = 2 ** 28;

/** Field numbers in TensorFlow's event.proto and summary.proto. */
const EVENT = { wallTime: 1, step: 2, fileVersion: 3, summary: 5 };
const SUMMARY = { value: 1 };
const VALUE = { tag: 1, simpleValue: 2 };

const lineSchema = z.looseObject({ iteration: z.int(), seconds: z.number() });

export class TensorBoardLog {
  private constructor(private readonly path: string) {}

  /**
   * Starts RUN/tensorboard afresh from RUN/metrics.jsonl. Call it once that has been rewound, so
   * that a resumed run shows no iteration twice.
   */
  static async open(run: string): Promise<TensorBoardLog> {
    const folder = join(run, "tensorboard"), source = join(run, "metrics.jsonl");
    const bytes = await exists(source) ? await readBytes(source, MAX_METRICS_BYTES) : undefined;
    const kept = new TextDecoder().decode(bytes).split("\n").slice(0, -1)
      .map((line, index) => parseJson(lineSchema, line, `${source}, line ${index + 1}`));
    // Metrics hold durations only, so the kept iterations are dated back from now.
    let time = Date.now() / 1000 - kept.reduce((sum, { seconds }) => sum + seconds, 0);
    const records = [
      frameEvent(time, (event) => event.writeStringField(EVENT.fileVersion, "brain.Event:2")),
      ...kept.map((metrics) => scalarRecord(time += metrics.seconds, metrics)),
    ];
    await rm(folder, { recursive: true, force: true });
    await Deno.mkdir(folder, { recursive: true });
    // A TensorBoard that is running moves on only to a file whose name sorts later.
    const path = join(folder, `events.out.tfevents.${Date.now()}.rematch`);
    await writeAtomically(path, Buffer.concat(records));
    return new TensorBoardLog(path);
  }

  append(metrics: Metrics): void {
    Deno.writeFileSync(this.path, scalarRecord(Date.now() / 1000, metrics), { append: true });
  }
}

/** Puts `latestReward` in the place of `reward`, whose later attempts may count only the losers. */
function withLatestReward({ latestReward, ...results }: Partial<Results>): object {
  const { reward, played = [] } = results;
  if (!Array.isArray(reward)) return results;
  return {
    ...results,
    reward: latestReward ?? comparableAttempts(reward, hasEarlyEnds({ played })),
  };
}

/** Every number, under a tag such as `loss`, `success/attempt_2` or `opponents/cfr/reward/attempt_1`. */
function listScalars(value: unknown, tag = ""): [string, number][] {
  if (typeof value === "number") return Number.isFinite(value) ? [[tag, value]] : [];
  if (typeof value !== "object" || value === null) return [];
  return Object.entries(withLatestReward(value)).flatMap(([key, inner]) => {
    const name = Array.isArray(value) ? `attempt_${Number(key) + 1}` : key;
    return listScalars(inner, tag ? `${tag}/${name}` : name);
  });
}

function scalarRecord(time: number, { iteration, ...metrics }: { iteration: number }): Uint8Array {
  const writeValue = ([tag, value]: [string, number], writer: PbfWriter): void => {
    writer.writeStringField(VALUE.tag, tag);
    writer.writeFloatField(VALUE.simpleValue, value);
  };
  return frameEvent(time, (event) => {
    event.writeVarintField(EVENT.step, iteration);
    event.writeMessage(EVENT.summary, (scalars, summary) => {
      for (const scalar of scalars) summary.writeMessage(SUMMARY.value, writeValue, scalar);
    }, listScalars(metrics));
  });
}

/** One event, framed as: its length, that length's checksum, the event, its checksum. */
function frameEvent(time: number, write: (event: PbfWriter) => void): Uint8Array {
  const event = new PbfWriter();
  event.writeDoubleField(EVENT.wallTime, time);
  write(event);
  const data = event.finish(), length = Buffer.alloc(8);
  length.writeUInt32LE(data.length);
  return Buffer.concat([length, maskedChecksum(length), data, maskedChecksum(data)]);
}

function maskedChecksum(data: Uint8Array): Uint8Array {
  const crc = crc32c.buf(data), bytes = Buffer.alloc(4);
  bytes.writeUInt32LE(((crc >>> 15 | crc << 17) + 0xa282ead8) >>> 0);
  return bytes;
}
