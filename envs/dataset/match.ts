/** When two answers, or two questions, count as the same. */

const QUOTED = /^(["'`])(.*)\1$/s;
const NUMBER = /^([+-]?)(\d+|[1-9]\d{0,2}(?:,\d{3})+|(?=\.\d))(?:\.(\d*))?(?:e([+-]?\d{1,3}))?$/;
const FULL_STOP = /(?<=[^.])\.$/;
const FULL_WIDTH = /[\uff01-\uff5e]/g;

/** Text without its case, its spacing, a final full stop and outer quotes. A number gets one spelling. */
export function normalize(text: string): string {
  // NFKC on all of it would make 10² into 102.
  const typed = text.normalize("NFC").replace(FULL_WIDTH, (letter) => letter.normalize("NFKC"))
    .replace(/[‘’]/g, "'").replace(/[“”]/g, '"').replace(/[−–]/g, "-");
  const plain = typed.toLowerCase().replace(/\s+/g, " ").trim()
    .replace(FULL_STOP, "").replace(QUOTED, "$2").replace(FULL_STOP, "");
  return spellNumber(plain) ?? plain;
}

/** A number with no exponent, separators or idle zeros. It stays text, so no digit is rounded. */
function spellNumber(text: string): string | undefined {
  const [, sign, grouped, fraction = "", exponent = "0"] = NUMBER.exec(text) ?? [];
  if (grouped === undefined) return undefined;
  const shift = Number(exponent), zeros = "0".repeat(Math.abs(shift));
  const before = zeros + grouped.replaceAll(",", ""), all = before + fraction + zeros;
  const point = before.length + shift, decimals = all.slice(point).replace(/(?<!0)0+$/, "");
  const digits = (all.slice(0, point).replace(/^0+/, "") || "0") + (decimals && `.${decimals}`);
  return sign === "-" && digits !== "0" ? `-${digits}` : digits;
}

/** A question without its case, its spaces and the marks that only punctuate. */
export function questionKey(text: string): string {
  return text.normalize("NFKC").toLowerCase().replace(/[\s\p{Cf}.,;:!?"'`‘’“”]/gu, "");
}
