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

Deno.test("off a terminal, a step that never yields shows life each time it repeats its count", async () => {
  const script = `import { ProgressDisplay } from "${
    import.meta.resolve("../../cli/output/progress.ts")
  }";
    let now = 1e12;
    Date.now = () => now;
    const display = new ProgressDisplay();
    for (const [seconds, done] of [[0, 0], [1, 0], [6, 0], [8, 20.5], [12, 20.5], [18, 20.5], [19, 2000]]) {
      now = 1e12 + 1000 * seconds;
      display.show({ phase: "evaluate", done, total: 2000 });
    }
    display[Symbol.dispose]();`;
  const { stderr } = await new Deno.Command(Deno.execPath(), { args: ["eval", script] }).output();
  assert.deepEqual(new TextDecoder().decode(stderr).trimEnd().split("\n"), [
    "evaluating 0/2,000 instances, ? left [0s]",
    "evaluating 0/2,000 instances, ? left [6s]",
    "evaluating 20/2,000 instances, 12m53s left [12s]",
    "evaluating 20/2,000 instances, 12m53s left [18s]",
    "evaluating 2,000/2,000 instances, 0s left [19s]",
  ]);
});

Deno.test("a result is printed only after the bar's last line", async () => {
  const script = `import { ProgressDisplay } from "${
    import.meta.resolve("../../cli/output/progress.ts")
  }";
    import { print } from "${import.meta.resolve("../../cli/output/terminal.ts")}";
    const display = new ProgressDisplay();
    for (const done of [0, 8]) display.show({ phase: "evaluate", done, total: 8 });
    print("a table");
    console.error("printed");
    display[Symbol.dispose]();`;
  const { stderr } = await new Deno.Command(Deno.execPath(), { args: ["eval", script] }).output();
  assert.match(new TextDecoder().decode(stderr), /^evaluating 8\/8 .*\nprinted\n$/m);
});
