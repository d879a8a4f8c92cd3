/** A transcript as markup, with its reflections set off from its attempts. */

import { type Content, html } from "./html.ts";
import { count } from "./numbers.ts";
import { note } from "./page.ts";

const MAX_CHARACTERS = 100_000;

/**
 * The label with which `describeRollout` starts an attempt or a reflection, and its later indent.
 */
const OPENING = /(?:^|\n)(attempt \d+(?= {3})| {2}reflects(?= {2})) +/;
const CONTINUATION = /\n {12}/g;

export function transcript(text: string): Content {
  const whole = text.trimEnd(), omitted = whole.length - MAX_CHARACTERS;
  const [heading, ...rest] = whole.slice(0, MAX_CHARACTERS).split(OPENING);
  const parts = rest.map((label, index) => {
    if (index % 2 === 1) return false;
    const body = rest[index + 1].replace(CONTINUATION, "\n");
    return label.startsWith("attempt")
      ? html`<div class="attempt"><b>${label}</b><pre>${body}</pre></div>`
      : html`<div class="reflection"><b>reflection</b><pre>${
        body.replace(/^"(.*)"$/s, "$1")
      }</pre></div>`;
  });
  return [
    note(heading),
    parts,
    omitted > 0 && note(`${count(omitted)} more characters are left out.`),
  ];
}
