import type { Environment } from "../../envs/environment.ts";
import { type EnvironmentSpec, loadEnvironment } from "../../envs/registry.ts";

/** An environment for `await using`. */
export async function open(spec: string | EnvironmentSpec): Promise<Environment & AsyncDisposable> {
  const env = await loadEnvironment(typeof spec === "string" ? { name: spec } : spec);
  return { ...env, [Symbol.asyncDispose]: async () => await env.close?.() };
}

/** Settings under which a run takes about a second. */
export const TINY = {
  backend: "cpu",
  threads: 1,
  iterations: 2,
  groups: 2,
  builtin: { tokens: 0, layers: 1 },
  evaluation: { instances: 8, checkpointInstances: 0 },
} as const;
