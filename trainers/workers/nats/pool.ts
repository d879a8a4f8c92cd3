/**
 * The learner's side of a cluster. A minibatch's rollouts depend only on the weights that the
 * iteration began with, so a job is some group numbers and some hashes, and any worker can do any.
 * Jobs are cut by `groupsPerJob` and added up in order, so the number of workers changes nothing.
 */

import { hostname } from "node:os";
import type { Parameters } from "../../../models/parameters.ts";
import { InputError, messageOf } from "../../../util/errors.ts";
import { drawGroups, shapeOf } from "../../algorithm/groups.ts";
import type { WeightedOpponent } from "../../algorithm/population.ts";
import { type Sums, totalOf } from "../../algorithm/update.ts";
import type { Plan } from "../../config/resolve.ts";
import type { Config } from "../../config/schema.ts";
import type { Watchers } from "../../progress.ts";
import type { BaseModel } from "../../run/base_model.ts";
import { bytesOf, portableName } from "../../run/fingerprint.ts";
import { GradientSum, type Played, record, type Round, runsOf, type Workers } from "../rounds.ts";
import { Connection } from "./connection.ts";
import { type Blobs, Dispatcher } from "./dispatcher.ts";
import { createManifest, listModelFiles } from "./manifest.ts";
import { type Content, decode, encode, hashContent, type Job, tallySchema } from "./messages.ts";
import { Queue } from "./queue.ts";

export class Cluster implements AsyncDisposable {
  private constructor(private readonly link: Connection, private readonly watchers: Watchers) {}

  static async join(url: string, watchers: Watchers): Promise<Cluster> {
    const warn = (message: string): void => watchers.onProgress?.({ phase: "warning", message });
    return new Cluster(await Connection.open(url, warn), watchers);
  }

  /** Offers a run to the workers until the result is disposed of. */
  async offer(plan: Plan, base: BaseModel, population: readonly WeightedOpponent[]): Promise<Crew> {
    const paths = await listModelFiles(plan, base),
      brief = await createManifest(plan, base, population, paths);
    const bytes = encode(brief), content = hashContent(bytes);
    const stock: Blobs = new Map([[content.hash, () => bytes]]);
    brief.files.forEach(({ content }, index) =>
      stock.set(content.hash, () => openFile(paths[index]))
    );
    // A resumed run takes the place of its killed self, and no other run does.
    const { path } = plan.folder, { birthtime } = await Deno.stat(path);
    const id = hashContent(encode([hostname(), path, birthtime])).hash.slice(0, 16);
    const dispatcher = new Dispatcher(this.link, new Queue(this.link, id), content, this.watchers);
    return new Crew(dispatcher, plan.config, {
      brief: content.hash,
      stock,
      fixed: population.length,
    });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.link[Symbol.asyncDispose]();
  }
}

async function openFile(path: string): Promise<ReadableStream<Uint8Array>> {
  try {
    return (await Deno.open(path)).readable;
  } catch (error) {
    throw new InputError(`cannot read ${path}: ${messageOf(error)}`);
  }
}

/** What is the same for all of a run's jobs. */
interface Terms {
  brief: string;
  stock: Blobs;
  /** How many of the rivals are the brief's opponents. */
  fixed: number;
}

class Crew implements Workers, AsyncDisposable {
  readonly isAbortable = true;
  readonly #snapshots = new WeakMap<Parameters, Content>();

  constructor(
    private readonly dispatcher: Dispatcher,
    private readonly config: Config,
    private readonly terms: Terms,
  ) {}

  async begin(
    done: number,
    weights: Parameters,
    drawn: readonly WeightedOpponent[],
  ): Promise<Round> {
    const { config, terms: { brief, stock } } = this;
    const runBlobs = new Map(stock), iterationBlobs: Blobs = new Map();
    const publish = async (): Promise<Content> => {
      const bytes = await bytesOf(weights), content = hashContent(bytes);
      iterationBlobs.set(content.hash, () => bytes);
      return content;
    };
    const sampling = await publish(), rivals = await this.#rivalsOf(drawn, runBlobs);
    const pairings = drawGroups(config, done, drawn);
    const played: Played = { rollouts: [], tokens: 0, sample: "" };
    let steps = 0;

    const gradientOf = async (members: readonly number[], gradients: Parameters): Promise<Sums> => {
      const isFirst = steps++ === 0, current = isFirst ? sampling : await publish();
      for (const hash of iterationBlobs.keys()) {
        if (hash !== sampling.hash && hash !== current.hash) iterationBlobs.delete(hash);
      }
      const jobs = runsOf(members, config.groupsPerJob).map((groups): Job => (
        { brief, done, groups, sampling, current, rivals }
      ));
      const total = new GradientSum(gradients), parts: Sums[] = [], { length } = gradients.flat;
      const gradientBytes = 4 * length;
      const accept = ({ groups }: Job, result: Uint8Array<ArrayBuffer>): void => {
        const tally = decode(tallySchema, result.subarray(gradientBytes), "a worker's result");
        if (tally.rollouts.length !== groups.length * shapeOf(config).groupSize) {
          throw new InputError("a worker's result, which has the wrong number of rollouts");
        }
        record(played, pairings, groups, tally);
        parts.push(tally.sums);
        total.add(new Float32Array(result.buffer, 0, length));
      };
      await this.dispatcher.fulfil(
        { jobs, runBlobs, iterationBlobs, gradientBytes, accept },
        isFirst,
      );

      const sums = totalOf(parts);
      total.finish(sums.decisions);
      return sums;
    };
    return { gradientOf, played };
  }

  /** Also adds the league's snapshots to `stock`. */
  async #rivalsOf(drawn: readonly WeightedOpponent[], stock: Blobs): Promise<Job["rivals"]> {
    const rivals: Job["rivals"] = [];
    for (const [index, opponent] of drawn.entries()) {
      const weights = index >= this.terms.fixed && "model" in opponent
        ? opponent.model.decoder.adapter!.weights
        : undefined;
      const snapshot = weights &&
        (this.#snapshots.get(weights) ?? hashContent(await bytesOf(weights)));
      rivals.push({ name: portableName(opponent.name), weight: opponent.weight, snapshot });
      if (!snapshot) continue;
      this.#snapshots.set(weights, snapshot);
      stock.set(snapshot.hash, () => bytesOf(weights));
    }
    return rivals;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.dispatcher[Symbol.asyncDispose]();
  }
}
