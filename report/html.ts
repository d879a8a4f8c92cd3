/** A template in which text stays text: whatever is not already markup is escaped. */

import { withoutControls } from "../util/text.ts";

/** Markup that is safe to put in a page as it is. */
export class Html {
  constructor(readonly source: string) {}
}

/** `false` and `undefined` leave nothing, so that `${condition && part}` works. */
export type Content = Html | string | number | false | undefined | readonly Content[];

function toMarkup(content: Content): string {
  if (content instanceof Html) return content.source;
  if (content === false || content === undefined) return "";
  if (typeof content === "object") return content.map(toMarkup).join("");
  return withoutControls(String(content)).replace(/[&<>"']/g, (mark) => `&#${mark.charCodeAt(0)};`);
}

export function html(markup: TemplateStringsArray, ...contents: Content[]): Html {
  return new Html(String.raw({ raw: markup }, ...contents.map(toMarkup)));
}
