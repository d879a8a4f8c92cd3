/** A file of questions as an environment: an attempt is one answer. See docs/datasets.md. */

import { z } from "npm:zod@4.6.7";
import { InputError, messageOf } from "../../util/errors.ts";
import { validate } from "../../util/schema.ts";
import { type Environment, FIRST_HELD_OUT, type NumberRange, type Turn } from "../environment.ts";
import { isModule } from "../modules.ts";
import { readNumbers } from "../numeric_actions.ts";
import { checkNumbers } from "../validate.ts";
import { type Example, missingColumn, readExamples } from "./examples.ts";
import { readRows } from "./file.ts";
import { normalize } from "./match.ts";
import { loadGrader } from "./reward.ts";
import { splitExamples } from "./split.ts";

const column = z.union([z.string().min(1), z.int().transform(String)]);
const columns = z.union([column, z.array(column).min(1)]).transform((names) => [names].flat());

const optionsSchema = z.strictObject({
  data: z.string("name the file of questions with --data"),
  prompt: columns.optional(),
  answer: column.transform((name) => [name]).optional(),
  choices: columns.optional(),
  numbers: z.custom<readonly NumberRange[]>().optional(),
  reward: z.string().refine(isModule, "expected a module that ends in .ts, .js or .py").optional(),
  heldOut: z.number().gt(0).lt(1).default(0.2),
  rules: z.string().default("Answer the question."),
});

export async function dataset(settings: Readonly<Record<string, unknown>>): Promise<Environment> {
  const options = validate(optionsSchema, settings, "bad setting: env");
  const { data, numbers, reward, rules } = options;
  if (numbers !== undefined) checkNumbers(numbers);
  const examples = readExamples(await readRows(data), options, data);
  if (reward === undefined) checkAnswers(examples, numbers, data);
  const { training, heldOut } = splitExamples(examples, options.heldOut, data);
  const exampleAt = (instance: number): Example =>
    instance < FIRST_HELD_OUT
      ? training[instance % training.length]
      : heldOut[(instance - FIRST_HELD_OUT) % heldOut.length];
  const isFreeText = examples[0].choices.length === 0 && !numbers;
  const grader = await loadGrader(reward);

  return {
    name: "dataset",
    rules,
    async *play({ instance }) {
      const example = exampleAt(instance), { system, question, choices, place } = example;
      const turn: Turn = { task: system, observation: question, actions: [...new Set(choices)] };
      const answer = yield { ...turn, numbers, lenient: isFreeText };
      return await grader.grade(answer, example, instance).catch((cause) => {
        throw new InputError(`${place}: ${messageOf(cause)}`, { cause });
      });
    },
    demonstrate({ instance }) {
      const { answer } = exampleAt(instance);
      const action = answer && numbers ? readNumbers(numbers, normalize(answer)) : answer;
      return action && !isFreeText ? [action] : undefined;
    },
    freeText: isFreeText
      ? "Name a column of choices in env.choices, or set env.numbers"
      : undefined,
    heldOutInstances: heldOut.length,
    defaults: { maxTurns: 1 },
    close: grader.close,
  };
}

/** An exact match needs an answer in each row, and one that the agent can give. */
function checkAnswers(
  examples: readonly Example[],
  numbers: readonly NumberRange[] | undefined,
  path: string,
): void {
  if (examples.every(({ answer }) => answer === undefined)) {
    const { message } = missingColumn("answer", Object.keys(examples[0].row), path);
    throw new InputError(`${message}. Or score the answers with --set env.reward=MODULE`);
  }
  for (const { answer, choices, place } of examples) {
    if (answer === undefined) throw new InputError(`${place} has no answer`);
    if (!numbers || choices.length > 0) continue;
    if (normalize(readNumbers(numbers, normalize(answer)) ?? "") !== normalize(answer)) {
      throw new InputError(`${place}: the answer "${answer}" is not within env.numbers`);
    }
  }
}
