/** A game's task, as its opening text states it. */

export interface Task {
  verb: "put" | "two" | "clean" | "heat" | "cool" | "light";
  /** The kind of object to fetch. */
  object: string;
  /** The kind of receptacle to bring it to, or of lamp. */
  target: string;
}

/** Each task type has two sentences. */
const SENTENCES: readonly [Task["verb"], RegExp][] = [
  ["put", /^put (?:a|some) (\w+) [io]n (\w+)$/],
  ["two", /^(?:put|find) two (\w+) (?:and put them )?in (\w+)$/],
  ["clean", /^(?:put a clean|clean some) (\w+) (?:and put it )?in (\w+)$/],
  ["heat", /^(?:put a hot|heat some) (\w+) (?:and put it )?in (\w+)$/],
  ["cool", /^(?:put a cool|cool some) (\w+) (?:and put it )?in (\w+)$/],
  ["light", /^(?:look at|examine the) (\w+) (?:under|with) the (\w+)$/],
];

export function describeTask(opening: string): string {
  return /Your task is to: (.*?)\.?$/m.exec(opening)?.[1] ?? "";
}

/** Parses the task in an opening text. Returns undefined if it is of none of the six types. */
export function taskOf(opening: string): Task | undefined {
  const sentence = describeTask(opening);
  for (const [verb, pattern] of SENTENCES) {
    const [, object, target] = pattern.exec(sentence) ?? [];
    if (object) return { verb, object, target };
  }
}

/** "cabinet" for "cabinet 3". */
export function kindOf(name: string): string {
  return name.split(" ")[0];
}
