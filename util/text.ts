/** Makes outside text safe to show. */

import { stripVTControlCharacters } from "node:util";

/** Control characters besides newline and tab, and the marks that reorder text. */
export const CONTROLS = /[^\P{Cc}\n\t]|\p{Bidi_Control}/gu;

export function withoutControls(text: string): string {
  return stripVTControlCharacters(text).replace(CONTROLS, "");
}
