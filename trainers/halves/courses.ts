/** The lessons of one half, in the warm start and in an iteration. */

import type { Learner } from "../learner.ts";
import { type Lesson, withReference } from "../update.ts";
import { type ChoreBoard, Chores } from "./chores.ts";
import { graftDraft, postDraft, type PostedDraft, sideOf } from "./drafts.ts";

const MOST_READY = 4;

export interface Course {
  next(): Promise<Lesson>;
  /** Does a little of a later lesson's work, if there is any. If that fails, so will the lesson. */
  prepare(): Promise<boolean>;
}

export class WarmCourse implements Course {
  readonly #ready: Promise<IteratorResult<Lesson, never>>[] = [];

  constructor(private readonly lessons: AsyncIterator<Lesson, never>) {}

  async next(): Promise<Lesson> {
    return (await (this.#ready.shift() ?? this.lessons.next())).value;
  }

  async prepare(): Promise<boolean> {
    if (this.#ready.length === MOST_READY) return false;
    this.#ready.push(this.lessons.next());
    return await this.#ready.at(-1)!.then(() => true, () => false);
  }
}

/** Its side of each minibatch. There are lessons only once it has joined the other's draft. */
export class RoundCourse implements Course {
  readonly #chores: Chores;
  /** The minibatches that are still to be cut, with both halves' targets. */
  #whole: Lesson["targets"][] = [];
  /** Its side of those before them. */
  readonly #cuts: Lesson["targets"][] = [];
  #minibatch = 0;

  /** `drafts` are the parts of the minibatches that this half played. `boards` go by side. */
  constructor(
    learner: Learner,
    private readonly drafts: readonly Lesson[],
    private readonly side: number,
    private readonly boards: readonly ChoreBoard[],
  ) {
    this.#chores = new Chores((targets) => withReference(learner, { ...drafts[0], targets }));
    this.#chores.add(boards[side], drafts.map(({ targets }) => targets), true);
  }

  post(): PostedDraft {
    return postDraft(this.drafts[0].tree, this.drafts.map(({ targets }) => targets));
  }

  /** Returns the size of the joint tree. */
  join(other: PostedDraft): number {
    const [{ tree }] = this.drafts, others = graftDraft(tree, other);
    this.#whole = this.drafts.map(({ targets }, minibatch) => targets.concat(others[minibatch]));
    this.#chores.add(this.boards[1 - this.side], others, false);
    return tree.size;
  }

  async next(): Promise<Lesson> {
    const minibatch = this.#minibatch++;
    if (minibatch === this.#cuts.length) this.#cutOne();
    await this.#chores.finish(minibatch);
    return { ...this.drafts[minibatch], targets: this.#cuts[minibatch] };
  }

  /** Cuts come first, as they are short and the other half cannot take them over. */
  async prepare(): Promise<boolean> {
    return this.#cutOne() || await this.#chores.doOne().catch(() => false);
  }

  #cutOne(): boolean {
    const targets = this.#whole.shift();
    if (targets) this.#cuts.push(sideOf(this.drafts[0].tree, targets, this.side));
    return !!targets;
  }
}
