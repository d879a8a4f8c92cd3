/** A `game.tw-pddl` file: JSON that holds a PDDL domain, a grammar and a PDDL problem. */

import { z } from "npm:zod@4.6.7";
import { InputError } from "../../util/errors.ts";
import { readUtf8 } from "../../util/fs.ts";
import { parseJson } from "../../util/schema.ts";

/** The most characters in a game file. The largest real game has about a tenth as many. */
const MAX_GAME_LENGTH = 2 ** 21;

const fileSchema = z.object({
  pddl_domain: z.string(),
  grammar: z.string(),
  pddl_problem: z.string(),
  solvable: z.boolean().nullish(),
  walkthrough: z.array(z.string()).nullish(),
});

export type GameFile = z.output<typeof fileSchema>;

export async function readGameFile(path: string): Promise<GameFile> {
  const text = await readUtf8(path);
  if (text.length > MAX_GAME_LENGTH) {
    throw new InputError(
      `${path} has ${text.length} characters, and the limit is ${MAX_GAME_LENGTH}`,
    );
  }
  return parseJson(fileSchema, text, path);
}
