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
import { addGradient, type Lesson, minibatchesOf, type Sums, withReference } from "../update.ts";
import { warmLessons } from "../warm_start.ts";
import { graftDraft, postDraft, type PostedDraft, sideOf } from "./drafts.ts";

/** The built-in model in a form that can be posted to a thread. */
export interface PostedModel extends Omit<SavedModel, "tokenizer"> {
  words: readonly string[];
}

/** Shared memory, whose starts hold the weights that both halves read and the gradient of one. */
export interface Board {
  weights: Float32Array;
  gradient: Float32Array;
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
  #side = 0;
  #rivals: readonly Rival[] = [];
  #learner!: Learner;
  #gradients!: Parameters;
  /** Its own groups' part of each minibatch, between `play` and `join`. */
  #drafts: Lesson[] = [];
  #lessons?: AsyncIterator<Lesson, void>;
  /** The lessons that `prepare` has begun. One that failed fails its `learn`. */
  #ready: Promise<IteratorResult<Lesson, void>>[] = [];

  constructor(readonly board: Board) {}

  async open(config: Config, side: number, threads: number): Promise<void> {
    this.#side = side;
    this.#config = config;
    this.#env = await loadEnvironment(config.env);
    this.#backend = await openCpu({ threads });
  }

  /** Its lessons are now its side's random play. */
  beginWarmStart(posted: PostedModel): void {
    const model = savedModelOf(posted), agent = placeModel(this.#backend, model);
    this.#adopt({ agent, weights: agent.decoder.weights });
    this.#teach(
      warmLessons(this.#env, this.#config, model.tokenizer, { part: this.#side, parts: 2 }),
    );
  }

  async beginTraining(base: PostedModel, limits: MemorySettings): Promise<void> {
    const backend = this.#backend, config = this.#config;
    this.#rivals = await loadPopulation(this.#env, config.opponents, backend);
    this.#adopt(await placeLearner(backend, savedModelOf(base), config, { limits }));
  }

  async play(
    done: number,
    groups: readonly number[],
  ): Promise<{ tally: Tally; draft: PostedDraft }> {
    const config = this.#config, learner = this.#learner;
    this.#takeWeights();
    const drawn = drawGroups(config, done, this.#rivals);
    const share = await Share.play({ env: this.#env, config, learner }, { done, drawn, groups });
    this.#drafts = [];
    for (const minibatch of minibatchesOf(config)) {
      this.#drafts.push(await share.draftOf(minibatch));
    }
    const draft = postDraft(share.batch.tree, this.#drafts.map(({ targets }) => targets));
    return { tally: share.tally, draft };
  }

  /** Its lessons are now its side of each minibatch. Returns the size of the joint tree. */
  join(other: PostedDraft): number {
    const [{ tree }] = this.#drafts;
    this.#teach(this.#sidesOf(this.#drafts, graftDraft(tree, other)));
    return tree.size;
  }

  async *#sidesOf(drafts: Lesson[], others: Lesson["targets"][]): AsyncGenerator<Lesson, void> {
    for (const [index, draft] of drafts.entries()) {
      const targets = sideOf(draft.tree, draft.targets.concat(others[index]), this.#side);
      yield await withReference(this.#learner, { ...draft, targets });
    }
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

  /** Leaves the gradient of the next lesson's summed loss on the board. */
  async learn(): Promise<Sums> {
    const lesson = (await (this.#ready.shift() ?? this.#lessons!.next())).value!;
    const gradients = this.#gradients;
    this.#takeWeights();
    this.#backend.clear(gradients.flat);
    const sums = await addGradient(this.#learner.agent.decoder, lesson, gradients, 1);
    this.board.gradient.set(await gradients.values());
    return sums;
  }

  close(): void {
    this.#lessons = undefined;
    this.#backend?.[Symbol.dispose]();
  }

  #takeWeights(): void {
    const { flat } = this.#learner.weights;
    this.#backend.write(flat, this.board.weights.subarray(0, flat.length));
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
