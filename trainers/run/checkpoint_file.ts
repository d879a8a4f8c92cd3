/** All that a run needs to go on, in one checksummed safetensors file that is replaced in one step. */

import { createHash } from "node:crypto";
import { z } from "npm:zod@4.6.7";
import type { LoraShape } from "../../models/decoder/architecture.ts";
import { checkShapes, readTensors, writeTensors } from "../../models/hf/safetensors.ts";
import type { OptimizerState } from "../../models/optimizer.ts";
import type { Shapes, Tensors } from "../../models/parameters.ts";
import { InputError } from "../../util/errors.ts";
import { parseJson } from "../../util/schema.ts";
import type { LeagueState } from "../algorithm/league.ts";

export interface Checkpoint {
  /** It also keys every random draw, and counts the lines of `metrics.jsonl`. */
  iteration: number;
  /** The trained weights: the adapter's, or all. */
  adapter: Tensors;
  optimizer: OptimizerState;
  league: LeagueState;
  /** How well it did in validation, if it was validated. */
  score?: number;
}

const stateSchema = z.object({
  iteration: z.int().nonnegative(),
  steps: z.int().nonnegative(),
  snapshots: z.array(z.string()),
  winRates: z.array(z.tuple([z.string(), z.number().min(0).max(1)])),
  score: z.number().optional(),
});

function checksum(state: string, tensors: Tensors): string {
  const digest = createHash("sha256").update(state);
  for (const name of [...tensors.keys()].sort()) {
    digest.update(name).update(tensors.get(name)!.data);
  }
  return digest.digest("hex");
}

export async function writeCheckpoint(
  path: string,
  { iteration, adapter, optimizer, league, score }: Checkpoint,
): Promise<void> {
  const parts = new Map<string, Tensors>()
    .set("adapter", adapter).set("mean", optimizer.mean).set("variance", optimizer.variance);
  for (const [name, snapshot] of league.snapshots) parts.set(name, snapshot);
  const tensors: Tensors = new Map();
  for (const [part, members] of parts) {
    for (const [name, tensor] of members) tensors.set(`${part}/${name}`, tensor);
  }
  const state = JSON.stringify(
    {
      iteration,
      steps: optimizer.steps,
      snapshots: [...league.snapshots.keys()],
      winRates: [...league.winRates],
      score,
    } satisfies z.infer<typeof stateSchema>,
  );
  await writeTensors(path, tensors, { state, sha256: checksum(state, tensors) });
}

export async function readCheckpoint(
  path: string,
  shapes: Shapes,
  lora: LoraShape,
): Promise<Checkpoint> {
  const { tensors, metadata: { state = "{}", sha256 } } = await readTensors(path);
  // The first release wrote no checksum.
  if (sha256 !== undefined && sha256 !== checksum(state, tensors)) {
    throw new InputError(`${path} is damaged: its checksum does not match`);
  }
  const { iteration, steps, snapshots, winRates, score } = parseJson(stateSchema, state, path);
  const part = (part: string): Tensors => {
    const members = [...tensors].filter(([name]) => name.startsWith(`${part}/`));
    const renamed = new Map(members.map(([name, tensor]) => [name.slice(part.length + 1), tensor]));
    return checkShapes(renamed, shapes, `${path} (${part})`);
  };
  return {
    iteration,
    adapter: part("adapter"),
    optimizer: { steps, mean: part("mean"), variance: part("variance") },
    league: {
      snapshots: new Map(snapshots.map((name) => [name, part(name)])),
      winRates: new Map(winRates),
    },
    score,
  };
}
