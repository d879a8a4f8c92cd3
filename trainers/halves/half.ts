/** One half of a run's work, on a backend and a copy of the model of its own. */

import { isDeepStrictEqual } from "node:util";
import type { Ceiling, Environment, Opponent } from "../../envs/environment.ts";
import type { Backend } from "../../kernels/backend.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { type Invitation, invitationTo } from "../../kernels/cpu/guest.ts";
import { inPlace } from "../../kernels/cpu/machine.ts";
import type { SavedModel } from "../../models/folders.ts";
import type { MemorySettings } from "../../models/memory.ts";
import { type Model, placeModel } from "../../models/model.ts";
import { Parameters } from "../../models/parameters.ts";
import { WordTokenizer } from "../../models/tokenizer.ts";
import type { Match } from "../attempts.ts";
import type { Config } from "../config.ts";
import { deputyHere } from "../deputy.ts";
import { drawGroups } from "../groups.ts";
import { type Learner, placeLearner } from "../learner.ts";
import { loadEnvironment } from "../modules.ts";
import { loadPopulation, loadScript, type Rival } from "../population.ts";
import type { Pairing, RolloutOptions } from "../rollouts.ts";
import type { Tally } from "../rounds.ts";
import { Share } from "../share.ts";
import type { Meeting } from "../solvers.ts";
import type { Scored } from "../statistics.ts";
import { addGradient, minibatchesOf, type Sums } from "../update.ts";
import { warmLessons } from "../warm_start.ts";
import type { ChoreBoard } from "./chores.ts";
import { type Course, RoundCourse, WarmCourse } from "./courses.ts";
import type { PostedDraft } from "./drafts.ts";
import { PacedSolver } from "./paced_solver.ts";

/** Their sides. Side 0 is dealt a little more, and the near half also steps the weights and logs. */
export const [FAR, NEAR] = [0, 1];

/** The built-in model in a form that can be posted to a thread. */
export interface PostedModel extends Omit<SavedModel, "tokenizer"> {
  words: readonly string[];
}

/** One of the environment's own opponents. */
export type PostedRival = Pick<Rival, "name" | "weight">;

export type PostedMeeting = Omit<Meeting, "rivals"> & { rivals: PostedRival[] };

/** The halves' shared memory. */
export interface Board {
  /** Those to play or learn at. Like the gradient, they fill only its start. */
  weights: Float32Array;
  /** The far half's. */
  gradient: Float32Array;
  /** By side. */
  chores: ChoreBoard[];
}

function savedModelOf({ words, ...rest }: PostedModel): SavedModel {
  return { ...rest, tokenizer: new WordTokenizer(words) };
}

/** Its methods take and return what can be posted. Each is awaited before the next is called. */
export class Half {
  #backend!: Backend;
  #env!: Environment;
  #config!: Config;
  #rivals: readonly Rival[] = [];
  readonly #scripts = new Map<string, Opponent>();
  #learner!: Learner;
  #gradients!: Parameters;
  #course?: Course;
  #solving?: { meeting: PostedMeeting; solver: PacedSolver };
  /** Early in a run, V8's compiler has a better use for an idle core than the solver has. */
  #isLate = false;

  /** Without the run's environment, which cannot be posted, it loads a copy. */
  constructor(
    private readonly board: Board,
    private readonly side: number,
    private readonly runEnv?: Environment,
  ) {}

  /** Returns the other half's invitation to this one's backend. */
  async open(config: Config, threads: number): Promise<Invitation> {
    this.#config = config;
    this.#env = this.runEnv ?? await loadEnvironment(config.env);
    this.#backend = await openCpu({ threads });
    return invitationTo(this.#backend);
  }

  /** Its lessons are now its side's random play. */
  beginWarmStart(posted: PostedModel): void {
    const model = savedModelOf(posted), agent = placeModel(this.#backend, model);
    this.#adopt({ agent, weights: agent.decoder.weights });
    const part = { part: this.side, parts: 2 };
    this.#course = new WarmCourse(warmLessons(this.#env, this.#config, model.tokenizer, part));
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
    this.#isLate = done >= config.iterations / 2;
    this.#takeWeights();
    const drawn = drawGroups(config, done, this.#rivals);
    const share = await Share.play({ env: this.#env, config, learner }, { done, drawn, groups });
    const drafts = [];
    for (const minibatch of minibatchesOf(config)) drafts.push(await share.draftOf(minibatch));
    const course = this.#course = new RoundCourse(learner, drafts, this.side, this.board.chores);
    return { tally: share.tally, draft: course.post() };
  }

  /** Follows `play`, with the other half's draft. Returns the size of the joint tree. */
  join(other: PostedDraft): number {
    return (this.#course as RoundCourse).join(other);
  }

  /** Fills a wait for the other half with a little work. Returns whether it had any. */
  async prepare(): Promise<boolean> {
    if (await this.#course?.prepare()) return true;
    return this.#isLate && !!await this.#solving?.solver.step();
  }

  /** Computes the gradient of the next lesson's summed loss. The far half puts it on the board. */
  async learn(): Promise<Sums> {
    const lesson = await this.#course!.next(), gradients = this.#gradients;
    this.#takeWeights();
    this.#backend.clear(gradients.flat);
    const sums = await addGradient(this.#learner.agent.decoder, lesson, gradients, 1);
    if (this.side === FAR) this.board.gradient.set(this.gradient());
    return sums;
  }

  /** What `learn` left, in place. Only the near half is asked. */
  gradient(): Float32Array {
    return inPlace(this.#backend, this.#gradients.flat);
  }

  /** At the weights on the board. It cannot be posted, so only the near half is asked. */
  agent(): Model {
    this.#takeWeights();
    return this.#learner.agent;
  }

  async score(
    posted: readonly (Match & { rival?: PostedRival })[],
    options: RolloutOptions,
  ): Promise<Scored[]> {
    const pairings: Pairing[] = [];
    for (const { rival, ...match } of posted) {
      pairings.push({ ...match, rival: rival && await this.#examiner(rival) });
    }
    return await deputyHere(this.#env, this.agent()).score(pairings, options)();
  }

  /** It is worked on only by `prepare`, until `ceiling` asks for the same one. */
  async beginCeiling(meeting: PostedMeeting): Promise<void> {
    const rivals = await Promise.all(meeting.rivals.map((rival) => this.#examiner(rival)));
    this.#solving = { meeting, solver: new PacedSolver(this.#env, { ...meeting, rivals }) };
  }

  async ceiling(meeting: PostedMeeting): Promise<Ceiling | null> {
    if (!isDeepStrictEqual(meeting, this.#solving?.meeting)) await this.beginCeiling(meeting);
    return await this.#solving!.solver.finish();
  }

  async close(): Promise<void> {
    this.#backend?.[Symbol.dispose]();
    if (!this.runEnv) await this.#env?.close?.();
  }

  async #examiner({ name, weight }: PostedRival): Promise<Rival> {
    if (!this.#scripts.has(name)) this.#scripts.set(name, await loadScript(this.#env, name));
    return { name, weight, script: this.#scripts.get(name)! };
  }

  #takeWeights(): void {
    const { flat } = this.#learner.weights;
    this.#backend.write(flat, this.board.weights.subarray(0, flat.length));
  }

  #adopt(learner: Learner): void {
    this.#learner?.weights[Symbol.dispose]();
    this.#gradients?.[Symbol.dispose]();
    this.#learner = learner;
    this.#course = undefined;
    this.#gradients = new Parameters(this.#backend, learner.weights.shapes);
  }
}
