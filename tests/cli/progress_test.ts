import assert from "node:assert/strict";
import { kuhn } from "../../envs/kuhn/mod.ts";
import { resolveConfig } from "../../trainers/config/defaults.ts";

/** What is printed when a run with these settings starts on `backend`. */
async function opening(backend: string, settings = {}) {
  const config = { ...resolveConfig(kuhn, {}), ...settings };
  const start = { phase: "start", run: "run", config, backend, device: "a device" };
  const script = `import { ProgressDisplay } from "${
    import.meta.resolve("../../cli/output/progress.ts")
  }";
    new ProgressDisplay().show(${JSON.stringify(start)});`;
  const { stderr } = await new Deno.Command(Deno.execPath(), { args: ["eval", script] }).output();
  const text = new TextDecoder().decode(stderr);
  assert.match(text, /^run folder: run$/m);
  return text;
}

Deno.test("cpu is suggested only when auto puts a small built-in model on a GPU", async () => {
  assert.match(await opening("webgpu"), /^hint: .*--backend cpu/m);
  const others = await Promise.all([
    opening("cpu"),
    opening("webgpu", { backend: "webgpu" }),
    opening("webgpu", { model: "owner/name" }),
    opening("webgpu", { builtin: { width: 512, layers: 3 } }),
  ]);
  for (const text of others) assert.doesNotMatch(text, /hint/);
});
