/** Numbers as tables show them, the same in every locale. */

export function count(value: number): string {
  return value.toLocaleString("en-US");
}

/** Three decimals, or three digits where that would be long. A dash stands for no value. */
export function decimal(value: number | null | undefined): string {
  if (value === null || value === undefined) return "-";
  if (Math.abs(value) >= 10) return value.toPrecision(3).replace("e+", "e");
  return value.toFixed(3).replace("-0.000", "0.000");
}
