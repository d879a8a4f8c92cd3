/** One run, loaded on a worker's backend. It does a job with the code that a lone trainer uses. */

import type { Environment } from "../../../envs/environment.ts";
import { closing } from "../../../envs/registry.ts";
import { openBackend } from "../../../kernels/open.ts";
import type { Model } from "../../../models/model.ts";
import { Parameters } from "../../../models/parameters.ts";
import { drawGroups } from "../../algorithm/groups.ts";
import { createLearner, type Learner } from "../../algorithm/learner.ts";
import type { WeightedOpponent } from "../../algorithm/population.ts";
import { planRunMemory } from "../../config/memory.ts";
import type { Config } from "../../config/schema.ts";
import { textStyle } from "../../rollout/create_player.ts";
import { pulse } from "../../rollout/watchdog.ts";
import { openBaseModel } from "../../run/base_model.ts";
import { bytesOf } from "../../run/fingerprint.ts";
import { Share } from "../share.ts";
import { findEnvironment, findOpponents, type WorkerOptions } from "./lookup.ts";
import { type Content, encode, type Job, type RunManifest, weightsOf } from "./messages.ts";

/** Weights by their hash. */
export type Delivery = Map<string, Uint8Array<ArrayBuffer>>;

export interface Facts {
  device: string;
  weightsBytes: number;
  /** The station's thread shows here which step of the environment it is in. */
  pulse: Uint32Array;
}

export class Station implements AsyncDisposable {
  readonly #gradients: Parameters;
  readonly #snapshots = new Map<string, Model>();
  /** What the last job named, as the next most likely names it too. */
  #held: Delivery = new Map();

  private constructor(
    private readonly env: Environment,
    private readonly config: Config,
    private readonly learner: Learner,
    private readonly fixed: readonly WeightedOpponent[],
    private readonly owned: AsyncDisposableStack,
  ) {
    this.#gradients = new Parameters(learner.weights.backend, learner.weights.shapes);
  }

  /** `model` is the folder that holds the brief's files. */
  static async open(brief: RunManifest, model: string, own: WorkerOptions): Promise<Station> {
    await using owned = new AsyncDisposableStack();
    const config = { ...brief.config, memoryBudget: own.memoryBudget };
    const base = await openBaseModel(model, config), text = textStyle(base);
    const env = await findEnvironment(brief, own, text);
    owned.use(closing(env));
    const backend = owned.use(await openBackend(own));
    const fixed = await findOpponents(brief, own, { env, config, text }, backend);
    const limits = await planRunMemory(env, base, config, backend);
    const learner = await createLearner(backend, base, config, { limits });
    return new Station(env, config, learner, fixed, owned.move());
  }

  get facts(): Facts {
    const { backend: { name, device }, flat } = this.#gradients;
    return { device: `${name} (${device})`, weightsBytes: 4 * flat.length, pulse };
  }

  /** `delivery` has the weights that the last job did not name. Returns the result's object. */
  async work(job: Job, delivery: Delivery): Promise<Uint8Array<ArrayBuffer>> {
    const { env, config, learner } = this, gradients = this.#gradients, { backend } = gradients;
    this.#held = new Map(
      weightsOf(job).map(({ hash }) => [hash, delivery.get(hash) ?? this.#held.get(hash)!]),
    );
    const drawn = drawGroups(config, job.done, this.#rivalsOf(job));

    this.#write(learner.weights, job.sampling);
    const { done, groups } = job, isFresh = job.current.hash === job.sampling.hash;
    using share = await Share.play({ env, config, learner }, { done, drawn, groups, isFresh });
    if (!isFresh) this.#write(learner.weights, job.current);
    backend.clear(gradients.flat);
    const sums = await share.addGradient(groups, gradients, 1);

    const gradient = await bytesOf(gradients), tally = encode({ sums, ...share.tally });
    const result = new Uint8Array(gradient.length + tally.length);
    result.set(gradient);
    result.set(tally, gradient.length);
    return result;
  }

  #write(weights: Parameters, { hash }: Content): Parameters {
    weights.backend.write(weights.flat, new Float32Array(this.#held.get(hash)!.buffer));
    return weights;
  }

  #rivalsOf({ rivals }: Job): WeightedOpponent[] {
    for (const [hash, { decoder }] of this.#snapshots) {
      if (this.#held.has(hash)) continue;
      decoder.adapter!.weights[Symbol.dispose]();
      this.#snapshots.delete(hash);
    }
    return rivals.map(({ name, weight, snapshot }, index): WeightedOpponent =>
      snapshot ? { name, weight, model: this.#modelOf(snapshot) } : { ...this.fixed[index], weight }
    );
  }

  #modelOf(snapshot: Content): Model {
    const { agent, weights: { backend, shapes } } = this.learner;
    if (!this.#snapshots.has(snapshot.hash)) {
      const weights = this.#write(new Parameters(backend, shapes), snapshot);
      const decoder = agent.decoder.withAdapter({ ...this.config.lora, weights });
      this.#snapshots.set(snapshot.hash, { ...agent, decoder });
    }
    return this.#snapshots.get(snapshot.hash)!;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.owned.disposeAsync();
  }
}
