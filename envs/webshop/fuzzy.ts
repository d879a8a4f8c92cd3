/** The token-set ratio of `thefuzz`, down to its cleaning and rounding, on which a win can turn. */

/** Computes a similarity from 0 to 100. It is 100 if one text's words are all in the other. */
export function tokenSetRatio(first: string, second: string): number {
  const a = splitTokens(first), b = splitTokens(second);
  if (a.size === 0 || b.size === 0) return 0;
  const common = sorted(a.intersection(b));
  const [shared, left, right] = [[], sorted(a.difference(b)), sorted(b.difference(a))]
    .map((rest) => [...[...common, ...rest].join(" ")]);
  const withShared = (whole: readonly string[]): number =>
    similarity(shared.length, shared.length + whole.length);
  const between = similarity(commonLength(left, right), left.length + right.length);
  return roundToEven(Math.max(withShared(left), withShared(right), between));
}

const ESCAPES: Readonly<Record<string, string>> = { "\t": "t", "\n": "n", "\r": "r" };

/** The words of a pair as Python prints it, where a no-break space becomes `\xa0`. */
export function pairText(name: string, value: string): string {
  return `${name} ${value}`.replace(/(?! )[\p{C}\p{Z}]/gu, (hidden) => {
    const code = hidden.codePointAt(0)!;
    const [letter, digits] = code <= 0xff ? ["x", 2] : code <= 0xffff ? ["u", 4] : ["U", 8];
    return `\\${ESCAPES[hidden] ?? letter + code.toString(16).padStart(digits, "0")}`;
  });
}

/** "Forcing ASCII" drops only the upper half of Latin-1. */
function splitTokens(text: string): Set<string> {
  const words = text.replace(/[\x80-\xff]/g, "").match(/[\p{L}\p{N}]+/gu) ?? [];
  // Python's side maps one character to one, whatever its neighbours.
  const lower = (letter: string): string => [...letter.toLowerCase()][0];
  return new Set(words.map((word) => word.replace(/./gu, lower)));
}

function sorted(words: ReadonlySet<string>): string[] {
  return [...words].sort();
}

function similarity(matched: number, total: number): number {
  return 100 - 100 * (total - 2 * matched) / total;
}

/** The length of the longest common subsequence. */
function commonLength(a: readonly string[], b: readonly string[]): number {
  const row = new Uint32Array(b.length + 1);
  for (const letter of a) {
    for (let at = 1, diagonal = 0; at <= b.length; at++) {
      const above = row[at];
      row[at] = letter === b[at - 1] ? diagonal + 1 : Math.max(above, row[at - 1]);
      diagonal = above;
    }
  }
  return row[b.length];
}

function roundToEven(value: number): number {
  return value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}
