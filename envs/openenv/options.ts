/** The `env.*` settings of a remote environment. docs/openenv.md describes them. */

import { z } from "npm:zod@4.6.7";
import { messageOf } from "../../util/errors.ts";

export const MAX_ACTIONS = 4096;

const field = z.string().min(1);
const fields = z.record(z.string(), z.json());
const seconds = z.number().min(0).max(3600);
const pattern = z.string().min(1).transform((source, context): RegExp => {
  try {
    return new RegExp(source, "gm");
  } catch (error) {
    context.addIssue(messageOf(error));
    return z.NEVER;
  }
});

/** What a server takes as an action. */
export const actionsSchema = z.array(z.union([z.string(), z.number()])).max(MAX_ACTIONS);

export const optionsSchema = z.strictObject({
  rules: z.string().default(""),
  observation: z.union([field, z.array(field).min(1)]).transform((names) => [names].flat())
    .optional(),
  terse: pattern.optional(),

  actions: actionsSchema.min(1).optional(),
  actionsField: field.optional(),
  actionsPattern: pattern.optional(),
  actionField: field.optional(),
  step: fields.default({}),
  reset: fields.default({}),
  seedField: field.default("seed"),
  seeded: z.boolean().default(true),

  winReward: z.number().default(1),
  winField: field.optional(),

  connections: z.int().min(1).max(1024).default(16),
  timeout: seconds.positive().default(30),
  reconnect: seconds.default(60),
}).refine(
  ({ actions, actionsField, actionsPattern }) =>
    [actions, actionsField, actionsPattern].filter(Boolean).length <= 1,
  "give only one of actions, actionsField and actionsPattern",
);

export type Options = z.output<typeof optionsSchema>;
