/** The shell of a self-contained page, and the parts that go in it. */

import { type Content, Html, html } from "./html.ts";
import styles from "./page.css" with { type: "text" };
import type { Table } from "./table.ts";

/** The Content Security Policy, under which even a fault in escaping runs no script or request. */
const POLICY = "default-src 'none'; style-src 'unsafe-inline'";

export function page(title: string, body: Content): string {
  return html`
    <!DOCTYPE html>
    <html lang="en">
      <head>
        <meta charset="utf-8">
        <meta name="viewport" content="width=device-width, initial-scale=1">
        <meta http-equiv="Content-Security-Policy" content="${POLICY}">
        <title>${title}</title>
        ${new Html(`<style>${styles}</style>`)}
      </head>
      <body>
        <h1>${title}</h1>
        ${body}
      </body>
    </html>
  `.source.trimStart();
}

export function section(heading: string, ...body: Content[]): Html {
  return html`<section><h2>${heading}</h2>${body}</section>`;
}

export function note(text: string): Html {
  return html`<p class="note">${text}</p>`;
}

export function warning(text: string): Html {
  return html`<p><b>Warning: ${text}</b></p>`;
}

export function folded(heading: string, body: Content, isOpen = false): Html {
  const inside = html`<summary>${heading}</summary>${body}`;
  return isOpen ? html`<details open>${inside}</details>` : html`<details>${inside}</details>`;
}

/** A table without its warnings, which a page shows above its plots. */
export function table({ caption, columns, notes }: Table): Html {
  const headings = columns.map(({ heading }) => html`<th>${heading}</th>`);
  const rows = columns[0].cells.map((_, row) =>
    html`<tr>${columns.map(({ cells }) => html`<td>${cells[row]}</td>`)}</tr>`
  );
  return html`
    <h3>${caption}</h3>
    <div class="scrolls">
      <table><tr>${headings}</tr>${rows}</table>
    </div>
    ${notes.map(note)}
  `;
}

export interface Figure {
  caption: string;
  /** Undefined if there is nothing to draw. */
  svg: Html | undefined;
}

/** A grid of figures, side by side where there is room. */
export function figures(items: readonly Figure[]): Html {
  const cells = items.map(({ caption, svg }) =>
    svg && html`<figure><figcaption>${caption}</figcaption>${svg}</figure>`
  );
  return html`<div class="figures">${cells}</div>`;
}
