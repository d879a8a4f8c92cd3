/** Scores an answer: by exact match, or with the user's function in TypeScript or Python. */

import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { validate } from "../../util/schema.ts";
import type { Outcome } from "../environment.ts";
import { importDefault, isPython, pythonPath } from "../modules.ts";
import type { Example } from "./examples.ts";
import { normalize } from "./match.ts";

/** A reward with more than its number. */
export interface Grade {
  /** True is 1, and false is 0. */
  reward: number | boolean;
  /** What the next attempt reads. Default: whether the answer was correct. */
  feedback?: string;
  /** Whether the answer counts as correct. Default: whether the reward is at least 1. */
  won?: boolean;
}

/** Scores an answer to a row of a data set. It is the default export of the module in `env.reward`. */
export type Reward = (
  answer: string,
  row: Readonly<Record<string, unknown>>,
) => number | boolean | Grade | Promise<number | boolean | Grade>;

export interface Grader {
  grade(answer: string, example: Example, instance: number): Promise<Outcome>;
  close?(): Promise<void>;
}

const gradeSchema = z.strictObject({
  reward: z.union([z.number(), z.boolean()], "expected a finite number").transform(Number),
  feedback: z.string().nullish(),
  won: z.boolean().nullish(),
});

function toOutcome(result: unknown): Outcome {
  const grade = typeof result === "object" && result !== null ? result : { reward: result };
  const { reward, feedback, won } = validate(gradeSchema, grade, "what the reward function gave");
  const isCorrect = won ?? reward >= 1;
  return { observation: feedback ?? (isCorrect ? "Correct." : "Wrong."), reward, won: isCorrect };
}

/** Two choices may differ only in case, so a choice must match to the letter. */
function matches(answer: string, example: Example): boolean {
  return example.choices.length > 0
    ? answer === example.answer
    : normalize(answer) === normalize(example.answer!);
}

export async function loadGrader(module: string | undefined): Promise<Grader> {
  if (module === undefined) {
    return { grade: (answer, example) => Promise.resolve(toOutcome(matches(answer, example))) };
  }
  if (isPython(module)) {
    const { loadFunction } = await import("../python/functions.ts");
    const python = await loadFunction(await pythonPath(module), "reward");
    return {
      grade: async (answer, { row }, instance) =>
        toOutcome((await python.call("reward", instance, answer, row))[1]),
      close: () => python.close(),
    };
  }
  const reward = await importDefault(module);
  if (typeof reward !== "function") {
    throw new InputError(`the default export of ${module} is not a reward function`);
  }
  // A function that changed its row would change it for every later attempt.
  return {
    grade: async (answer, { row }) => toOutcome(await reward(answer, structuredClone(row))),
  };
}
