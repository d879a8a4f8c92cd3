/** One half of a run's work, on a backend and a copy of the model of its own. */

import type { Environment } from "../../envs/environment.ts";
import type { Backend } from "../../kernels/backend.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import type { SavedModel } from "../../models/folders.ts";
import type { MemorySettings } from "../../models/memory.ts";
import { placeModel } from "../../models/model.ts";
import { Parameters } from "../../models/parameters.ts";
import { WordTokenizer } from "../../models/tokenizer.ts";
import type { Config } from "../config.ts";
import { drawGroups } from "../groups.ts";
import { type Learner, placeLearner } from "../learner.ts";
import { loadEnvironment } from "../modules.ts";
import { loadPopulation, type Rival } from "../population.ts";
import type { Tally } from "../rounds.ts";
import { Share } from "../share.ts";
import { addGradient, type Lesson, minibatchesOf, type Sums } from "../update.ts";
import { warmLessons } from "../warm_start.ts";

/** The built-in model in a form that can be posted to a thread. */
export interface PostedModel extends Omit<SavedModel, "tokenizer"> {
  words: readonly string[];
}

/** The gradient of a lesson's summed loss. */
export interface Contribution {
  gradient: Float32Array;
  sums: Sums;
}

const MOST_READY = 4;

function savedModelOf({ words, ...rest }: PostedModel): SavedModel {
  return { ...rest, tokenizer: new WordTokenizer(words) };
}

/** Its methods take and return only what can be posted. Each is awaited before the next is called. */
export class Half {
  #backend!: Backend;
  #env!: Environment;
  #config!: Config;
  #rivals: readonly Rival[] = [];
  #learner!: Learner;
  #gradients!: Parameters;
  #lessons?: AsyncIterator<Lesson, void>;
  /** The lessons that `prepare` has begun. One that failed fails its `learn`. */
  #ready: Promise<IteratorResult<Lesson, void>>[] = [];

  async open(config: Config, threads: number): Promise<void> {
    this.#config = config;
    this.#env = await loadEnvironment(config.env);
    this.#backend = await openCpu({ threads });
  }

  /** Its lessons are now its side's random play. */
  beginWarmStart(posted: PostedModel, side: number): void {
    const model = savedModelOf(posted), agent = placeModel(this.#backend, model);
    this.#adopt({ agent, weights: agent.decoder.weights });
    this.#teach(warmLessons(this.#env, this.#config, model.tokenizer, { part: side, parts: 2 }));
  }

  async beginTraining(base: PostedModel, limits: MemorySettings): Promise<void> {
    const backend = this.#backend, config = this.#config;
    this.#rivals = await loadPopulation(this.#env, config.opponents, backend);
    this.#adopt(await placeLearner(backend, savedModelOf(base), config, { limits }));
  }

  /** Its lessons are now these groups' parts of the minibatches. */
  async play(done: number, groups: readonly number[], weights: Float32Array): Promise<Tally> {
    const config = this.#config, learner = this.#learner;
    this.#backend.write(learner.weights.flat, weights);
    const drawn = drawGroups(config, done, this.#rivals);
    const share = await Share.play({ env: this.#env, config, learner }, { done, drawn, groups });
    this.#teach(lessonsOf(share, config));
    return share.tally;
  }

  /**
   * Readies another lesson, if there is one. That needs no weights, so it can fill a wait for the
   * other half.
   */
  async prepare(): Promise<boolean> {
    if (!this.#lessons || this.#ready.length === MOST_READY) return false;
    const next = this.#lessons.next();
    this.#ready.push(next);
    return await next.then(({ done }) => !done, () => false);
  }

  async learn(weights: Float32Array): Promise<Contribution> {
    const lesson = (await (this.#ready.shift() ?? this.#lessons!.next())).value!;
    const gradients = this.#gradients;
    this.#backend.write(this.#learner.weights.flat, weights);
    this.#backend.clear(gradients.flat);
    const sums = await addGradient(this.#learner.agent.decoder, lesson, gradients, 1);
    return { gradient: await gradients.values(), sums };
  }

  close(): void {
    this.#lessons = undefined;
    this.#backend?.[Symbol.dispose]();
  }

  #adopt(learner: Learner): void {
    this.#learner?.weights[Symbol.dispose]();
    this.#gradients?.[Symbol.dispose]();
    this.#learner = learner;
    this.#gradients = new Parameters(this.#backend, learner.weights.shapes);
  }

  #teach(lessons: AsyncIterator<Lesson, void>): void {
    this.#lessons = lessons;
    this.#ready = [];
  }
}

async function* lessonsOf(share: Share, config: Config): AsyncGenerator<Lesson, void> {
  for (const minibatch of minibatchesOf(config)) yield await share.lessonOf(minibatch);
}
