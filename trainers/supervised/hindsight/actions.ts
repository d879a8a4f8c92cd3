/** The actions that a search tries: random ones, edits of known ones, and those that a good line advises. */

import type { Turn } from "../../../envs/environment.ts";
import { readNumbers } from "../../../envs/numeric_actions.ts";
import type { RandomStream } from "../../../kernels/random.ts";
import { clamp } from "../../../util/clamp.ts";
import { DEFAULT_OPEN_WORDS, isLegal, openText } from "../../rollout/action_trie.ts";
import type { Attempt } from "../../rollout/attempts.ts";
import { randomAction } from "../../rollout/random_play.ts";

/** An open action counts as this many choices for each of its words, and a number as this many. */
const CHOICES = { perWord: 2, perNumber: 32 };
/** A number is edited by a step of up to its range, or of up to this many halvings of that. */
const NUMBER_SCALES = 7;

/** About how many different actions are worth trying at a turn. */
export function countChoices({ actions, open, numbers }: Turn): number {
  return actions.length + CHOICES.perWord * (open?.words.length ?? 0) +
    CHOICES.perNumber * (numbers?.length ?? 0);
}

/** Whether `choose` mode can produce an action at this turn. */
export function canChoose(turn: Turn, action: string | undefined): action is string {
  if (action === undefined) return false;
  if (turn.actions.includes(action)) return true;
  const words = openText(turn.open, action)?.split(" ");
  return words?.every((word) => turn.open!.words.includes(word)) ?? isLegal(turn, action);
}

/**
 * A random legal action. Half of the open ones have one word. Of the rest, the smaller `maxWords`
 * is, the more have exactly that many, as a short limit often asks for a full list.
 */
export function exploringAction(turn: Turn, random: RandomStream): string {
  if (!turn.open) return randomAction(turn, random);
  const { maxWords = DEFAULT_OPEN_WORDS } = turn.open;
  const isShort = random.float() < 0.5, isFull = random.int(maxWords) < 2;
  return randomAction(turn, random, isShort ? 1 : isFull ? maxWords : undefined);
}

/** A random action whose first word is drawn first, so a few "Ask …" weigh as much as many "Fetch …". */
export function variedAction(turn: Turn, random: RandomStream): string {
  if (turn.open || turn.numbers || turn.actions.length < 3) return exploringAction(turn, random);
  const byVerb = Map.groupBy(turn.actions, (action) => action.slice(0, action.search(/\P{L}|$/u)));
  return random.pick(random.pick([...byVerb.values()]));
}

/** An action near this one, if it is open or numeric. Undefined asks for a random action instead. */
export function editAction(turn: Turn, action: string, random: RandomStream): string | undefined {
  if (turn.actions.includes(action) || random.float() < 0.25) return undefined;
  return editWords(turn, action, random) ?? editNumbers(turn, action, random);
}

/** Drops, adds or replaces a word. */
function editWords({ open }: Turn, action: string, random: RandomStream): string | undefined {
  const words = openText(open, action)?.split(" ");
  if (!open?.words.length || !words) return undefined;
  const [dropped, added] = random.pick([[1, 0], [0, 1], [1, 1]]);
  const at = random.int(words.length + 1 - dropped);
  words.splice(at, dropped, ...added ? [random.pick(open.words)] : []);
  if (words.length === 0 || words.length > (open.maxWords ?? DEFAULT_OPEN_WORDS)) return undefined;
  return open.prefix + words.join(" ") + open.suffix;
}

/** Moves one number by a step of random scale. */
function editNumbers({ numbers }: Turn, action: string, random: RandomStream): string | undefined {
  if (!numbers || !readNumbers(numbers, action)) return undefined;
  const values = action.split(" ").map(Number), at = random.int(values.length);
  const { min, max } = numbers[at], scale = (max - min) / 2 ** random.int(NUMBER_SCALES);
  values[at] = clamp(values[at] + scale * (2 * random.float() - 1), min, max);
  return readNumbers(numbers, values.join(" "));
}

/**
 * The legal actions that a line suggests for a turn, the likeliest first: its move at the same text
 * and step, its last at the same text, its move at the same step, and then any, from its last back.
 */
export function* advise({ moves }: Attempt, turn: Turn, step: number): Generator<string> {
  const isAlike = (other: Turn): boolean =>
    (other.state ?? other.observation) === (turn.state ?? turn.observation);
  const atStep = moves[step];
  const alike = atStep && isAlike(atStep.turn) ? atStep : moves.findLast((m) => isAlike(m.turn));
  for (const move of [alike, atStep]) if (canChoose(turn, move?.text)) yield move.text;
  for (const { text } of moves.toReversed()) if (canChoose(turn, text)) yield text;
}

/** A line's advice for a turn, or a random action if it has none. */
export function follow(
  line: Attempt | undefined,
  turn: Turn,
  step: number,
  random: RandomStream,
): string {
  return (line && advise(line, turn, step).next().value) ?? exploringAction(turn, random);
}
