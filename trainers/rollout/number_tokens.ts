/** Numeric actions as tokens, a character at a time. A model could not be held to a range otherwise. */

import type { NumberRange } from "../../envs/environment.ts";
import { Spellings } from "../../envs/numeric_actions.ts";
import { encodeReply } from "../../models/tokenizers/chat.ts";
import { type TextTokenizer, WordTokenizer } from "../../models/tokenizers/word.ts";

/** A character of an action, with the space before it if it starts a later number. */
export interface NumberPiece {
  tokens: readonly number[];
  /** The action so far, this piece included. */
  text: string;
  /** Lists what may follow. The piece that ends an action has none, and no tokens. */
  next?: () => NumberPiece[];
}

const PIECE = / ?\S/g;

function encodePiece(tokenizer: TextTokenizer, piece: string, isFirst: boolean): readonly number[] {
  if (isFirst) return encodeReply(tokenizer, piece);
  // The built-in tokenizer puts a space before any text, which must not split a number.
  const isInside = piece.length === 1 && tokenizer instanceof WordTokenizer;
  return isInside ? [tokenizer.words.indexOf(piece)] : tokenizer.encode(piece);
}

export function encodeNumbers(tokenizer: TextTokenizer, action: string): number[] {
  return action.match(PIECE)!.flatMap((piece, index) => encodePiece(tokenizer, piece, index === 0));
}

/** The pieces with which an action may start, and the most tokens in a whole one. */
export function numberPieces(
  tokenizer: TextTokenizer,
  ranges: readonly NumberRange[],
): { prefixes: NumberPiece[]; longest: number } {
  const spellings = ranges.map((range) => new Spellings(range));
  const after = (text: string, index: number, number: string): NumberPiece[] => {
    if (index === ranges.length) return [{ tokens: [], text }];
    const pieces = spellings[index].after(number).map((character): NumberPiece => {
      const piece = index > 0 && number === "" ? ` ${character}` : character;
      return {
        tokens: encodePiece(tokenizer, piece, text === ""),
        text: text + piece,
        next: () => after(text + piece, index, number + character),
      };
    });
    return spellings[index].isWhole(number) ? [...pieces, ...after(text, index + 1, "")] : pieces;
  };
  const widest = Math.max(
    ...[..."-0123456789"].flatMap((first) => [
      encodePiece(tokenizer, first, true).length,
      encodePiece(tokenizer, ` ${first}`, false).length,
    ]),
  );
  return {
    prefixes: after("", 0, ""),
    longest: spellings.reduce((sum, { longest }) => sum + widest * longest, 0),
  };
}
