/**
 * The learner's side of a cluster. A minibatch's rollouts depend only on the weights that the
 * iteration began with, so a job is some group numbers and some hashes, and any worker can do any.
 * Jobs are cut by `groupsPerJob` and added up in order, so the number of workers changes nothing.
 */

import { hostname } from "node:os";
import { InputError, messageOf } from "../../errors.ts";
import type { Parameters } from "../../models/parameters.ts";
import type { BaseModel } from "../base_model.ts";
import type { Config } from "../config.ts";
import { drawGroups, shapeOf } from "../groups.ts";
import type { Plan } from "../plan.ts";
import type { Rival } from "../population.ts";
import type { Watchers } from "../progress.ts";
import { GradientSum, type Played, record, type Round, runsOf, type Workers } from "../rounds.ts";
import { type Sums, totalOf } from "../update.ts";
import { briefOf, pathsOf } from "./brief.ts";
import { Dispatcher, type Stock } from "./dispatcher.ts";
import { bytesOf, portableName } from "./identity.ts";
import { Link } from "./link.ts";
import { type Content, contentOf, decode, encode, type Job, tallySchema } from "./messages.ts";
import { Queue } from "./queue.ts";

export class Cluster implements AsyncDisposable {
  private constructor(private readonly link: Link, private readonly watchers: Watchers) {}

  static async join(url: string, watchers: Watchers): Promise<Cluster> {
    const warn = (message: string): void => watchers.onProgress?.({ phase: "warning", message });
    return new Cluster(await Link.open(url, warn), watchers);
  }

  /** Offers a run to the workers until the result is disposed of. */
  async offer(plan: Plan, base: BaseModel, population: readonly Rival[]): Promise<Crew> {
    const paths = await pathsOf(plan, base), brief = await briefOf(plan, base, population, paths);
    const bytes = encode(brief), content = contentOf(bytes);
    const stock: Stock = new Map([[content.hash, () => bytes]]);
    brief.files.forEach(({ content }, index) =>
      stock.set(content.hash, () => openFile(paths[index]))
    );
    // A resumed run takes the place of its killed self, and no other run does.
    const { path } = plan.folder, { birthtime } = await Deno.stat(path);
    const id = contentOf(encode([hostname(), path, birthtime])).hash.slice(0, 16);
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
  stock: Stock;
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

  async begin(done: number, weights: Parameters, drawn: readonly Rival[]): Promise<Round> {
    const { config, terms: { brief, stock } } = this;
    const lasting = new Map(stock), passing: Stock = new Map();
    const publish = async (): Promise<Content> => {
      const bytes = await bytesOf(weights), content = contentOf(bytes);
      passing.set(content.hash, () => bytes);
      return content;
    };
    const sampling = await publish(), rivals = await this.#rivalsOf(drawn, lasting);
    const pairings = drawGroups(config, done, drawn);
    const played: Played = { rollouts: [], tokens: 0, sample: "" };
    let steps = 0;

    const gradientOf = async (members: readonly number[], gradients: Parameters): Promise<Sums> => {
      const isFirst = steps++ === 0, current = isFirst ? sampling : await publish();
      for (const hash of passing.keys()) {
        if (hash !== sampling.hash && hash !== current.hash) passing.delete(hash);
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
      await this.dispatcher.fulfil({ jobs, lasting, passing, gradientBytes, accept }, isFirst);

      const sums = totalOf(parts);
      total.finish(sums.decisions);
      return sums;
    };
    return { gradientOf, played };
  }

  /** Also adds the league's snapshots to `stock`. */
  async #rivalsOf(drawn: readonly Rival[], stock: Stock): Promise<Job["rivals"]> {
    const rivals: Job["rivals"] = [];
    for (const [index, rival] of drawn.entries()) {
      const weights = index >= this.terms.fixed && "model" in rival
        ? rival.model.decoder.adapter!.weights
        : undefined;
      const snapshot = weights &&
        (this.#snapshots.get(weights) ?? contentOf(await bytesOf(weights)));
      rivals.push({ name: portableName(rival.name), weight: rival.weight, snapshot });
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
