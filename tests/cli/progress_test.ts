import assert from "node:assert/strict";

Deno.test("a step with no count is shown only if it lasts", async () => {
  const script = `import { ProgressDisplay } from "${
    import.meta.resolve("../../cli/output/progress.ts")
  }";
    const timers = new Set();
    globalThis.setTimeout = (fire, delay) => (delay === 2000 && timers.add(fire), fire);
    globalThis.clearTimeout = (fire) => timers.delete(fire);
    using display = new ProgressDisplay();
    for (const step of ["quick", "slow"]) display.show({ phase: "prepare", step });
    for (const fire of timers) fire();`;
  const { stderr } = await new Deno.Command(Deno.execPath(), { args: ["eval", "--ext=ts", script] })
    .output();
  assert.match(new TextDecoder().decode(stderr), /^(slow +\[0s\]\n+)+$/);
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
