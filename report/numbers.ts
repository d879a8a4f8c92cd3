/** Numbers as tables show them, the same in every locale. */

const GROUPED = new Intl.NumberFormat("en-US");

export function count(value: number): string {
  return GROUPED.format(value);
}

/** Three decimals, or three digits where that would be long. A dash stands for no value. */
export function decimal(value: number | null | undefined): string {
  if (value === null || value === undefined) return "-";
  if (Math.abs(value) >= 10) return value.toPrecision(3).replace("e+", "e");
  return value.toFixed(3).replace("-0.000", "0.000");
}

/** Bytes, in decimal units. */
export function size(bytes: number): string {
  return bytes >= 1e9 ? `${(bytes / 1e9).toFixed(2)} GB` : `${Math.ceil(bytes / 1e6)} MB`;
}
