/** Settings as nested tables: laying one over another, and comparing two. */

/** Settings that are not checked yet. */
export type PartialConfig = Readonly<Record<string, unknown>>;

export function isPartialConfig(value: unknown): value is PartialConfig {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Lays `over` on `under`, section by section. A population is one value, so it is replaced whole. */
export function overlay(under: PartialConfig, over: PartialConfig): PartialConfig {
  const merged = new Map(Object.entries(under));
  for (const [key, value] of Object.entries(over)) {
    const below = merged.get(key);
    if (value === undefined) continue;
    merged.set(
      key,
      !/^opponents?$/.test(key) && isPartialConfig(below) && isPartialConfig(value)
        ? overlay(below, value)
        : value,
    );
  }
  return Object.fromEntries(merged);
}

/** The settings in which two configs differ, as dotted keys. */
export function changedKeys(before: unknown, after: unknown, path = ""): string[] {
  if (!isPartialConfig(before) || !isPartialConfig(after)) {
    return JSON.stringify(before) === JSON.stringify(after) ? [] : [path];
  }
  return Object.keys({ ...before, ...after }).flatMap((key) =>
    changedKeys(before[key], after[key], path ? `${path}.${key}` : key)
  );
}
