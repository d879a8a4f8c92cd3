/** When two answers, or two questions, count as the same. */

const QUOTED = /^(["'“‘`])(.*)["'”’`]$/s;
const NUMBER = /^([+-]?)(\d+|[1-9]\d{0,2}(?:,\d{3})+|(?=\.\d))(?:\.(\d*))?$/;

/** Text without its case, its spacing, a final full stop and outer quotes. A number gets one spelling. */
export function normalize(text: string): string {
  // NFKC would do more, but makes 10² into 102.
  const plain = text.normalize("NFC").toLowerCase().replace(/\s+/g, " ").trim()
    .replace(/(?<=[^.])\.$/, "").replace(QUOTED, "$2").replace(/(?<=[^.])\.$/, "").replace(
      "−",
      "-",
    );
  const [, sign, whole, fraction = ""] = NUMBER.exec(plain) ?? [];
  if (whole === undefined) return plain;
  const decimals = fraction.replace(/0+$/, "");
  const digits = BigInt(whole.replaceAll(",", "")) + (decimals && `.${decimals}`);
  return sign === "-" && digits !== "0" ? `-${digits}` : digits;
}

/** A question without its case, its spaces and the marks that only punctuate. */
export function questionKey(text: string): string {
  return text.normalize("NFKC").toLowerCase().replace(/[\s\p{Cf}.,;:!?"'`‘’“”]/gu, "");
}
