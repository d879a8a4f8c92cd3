/** All that a run needs to go on, in one checksummed safetensors file that is replaced in one step. */

import { z } from "npm:zod@4.6.7";
import { checkShapes, readHeader, readTensors, writeTensors } from "../../models/hf/safetensors.ts";
import type { OptimizerState } from "../../models/optimizer.ts";
import type { Shapes, Tensors } from "../../models/parameters.ts";
import { InputError } from "../../util/errors.ts";
import { sha256 } from "../../util/hash.ts";
import { parseJson } from "../../util/schema.ts";
import type { LeagueState } from "../algorithm/league.ts";

export interface Checkpoint {
  /** How many iterations are done. It keys every random draw, and counts the lines of the metrics. */
  iteration: number;
  /** The trained weights: the adapter's, or all. */
  adapter: Tensors;
  optimizer: OptimizerState;
  league: LeagueState;
  /** The validation score, if the checkpoint was validated. */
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
  const names = [...tensors.keys()].sort();
  return sha256([state, ...names.flatMap((name) => [name, tensors.get(name)!.data])]);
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

/** Reads only a checkpoint's header. */
export async function readCheckpointIteration(path: string): Promise<number> {
  const { state = "{}" } = (await readHeader(path)).metadata;
  return parseJson(stateSchema, state, path).iteration;
}

export async function readCheckpoint(
  path: string,
  shapes: Shapes,
): Promise<Checkpoint> {
  const { tensors, metadata: { state = "{}", sha256: expected } } = await readTensors(path);
  // The first release wrote no checksum.
  if (expected !== undefined && expected !== checksum(state, tensors)) {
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
