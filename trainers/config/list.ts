/** Lists settings under dotted keys, for help and reports. */

import { z } from "npm:zod@4.6.7";
import { isPartialConfig, type PartialConfig } from "./overlay.ts";
import { configSchema } from "./schema.ts";

export interface ListedSetting {
  key: string;
  /** As JSON, or `unset`. */
  value: string;
  /** The values that it may take, if they are few. */
  choices: readonly string[];
  description: string;
}

/** Every setting of the schema, with its value in `config`. */
export function listSettings(
  config: PartialConfig,
  schema: z.ZodObject = configSchema,
  prefix = "",
): ListedSetting[] {
  return Object.keys({ ...schema.shape, ...config }).flatMap((name) => {
    const key = prefix + name, value = config[name], field = unwrapped(schema.shape[name]);
    if (field instanceof z.ZodObject && isPartialConfig(value)) {
      return listSettings(value, field, `${key}.`);
    }
    const choices = field instanceof z.ZodEnum ? field.options.map(String) : [];
    return {
      key,
      value: JSON.stringify(value) ?? "unset",
      choices,
      description: schema.shape[name]?.description ?? "",
    };
  });
}

function unwrapped(field: unknown): unknown {
  const isWrapper = field instanceof z.ZodDefault || field instanceof z.ZodPrefault ||
    field instanceof z.ZodOptional || field instanceof z.ZodNullable;
  return isWrapper ? unwrapped(field.unwrap()) : field;
}
