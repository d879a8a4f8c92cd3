/** Locks on a file system with no flock. */

import assert from "node:assert/strict";
import { STALE_MILLISECONDS, tryLock, waitForLock } from "../../util/lock.ts";
import { assertRefused, editJson, temporaryFolder } from "../support/folders.ts";
import { runDeno } from "../support/scripts.ts";
import { bandit } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

function withoutFlock(): Disposable {
  const { prototype } = Deno.FsFile, original = prototype.tryLock;
  prototype.tryLock = () => Promise.reject(new Error("No locks available (os error 37)"));
  return { [Symbol.dispose]: () => prototype.tryLock = original };
}

Deno.test("with no flock a run trains, and a second trainer is kept out", async () => {
  using space = await workspace();
  using _noFlock = withoutFlock();
  const { run } = await space.train("run", { env: bandit });
  const resume = () => space.train("run", { env: bandit, resume: true, iterations: 4 });
  {
    using _lock = await waitForLock(`${run}/lock`);
    await assertRefused(resume(), /another process is training/);
  }
  await resume();
  assert.equal(space.metricsOf("run").length, 4);
});

Deno.test("with no flock a lock passes on once its owner is silent, or is known to be dead", async () => {
  using folder = temporaryFolder();
  const path = folder.file("lock"), owner = `${path}.owner`;
  const noFlock = withoutFlock();
  using first = await tryLock(path).finally(noFlock[Symbol.dispose]);
  assert.equal(await tryLock(path), undefined, "a machine that has flock ignored one that has not");

  using _noFlock = withoutFlock();
  await assert.rejects(waitForLock(path, AbortSignal.abort()), { name: "AbortError" });
  const longAgo = new Date(Date.now() - 2 * STALE_MILLISECONDS);
  Deno.utimeSync(owner, longAgo, longAgo);
  using second = await tryLock(path);
  first![Symbol.dispose]();
  assert.deepEqual([first!.isHeld(), second!.isHeld()], [false, true]);

  const original = JSON.parse(Deno.readTextFileSync(owner));
  const pid = Number(await runDeno(["eval", "console.log(`${Deno.pid}`)"]));
  editJson(owner, { pid, host: `not-${original.host}` });
  assert.equal(await tryLock(path), undefined);
  editJson(owner, { host: original.host });
  using third = await tryLock(path);
  assert.ok(third?.isHeld());
});

Deno.test("a program that may not read variables, run programs or ask the host's name trains, resumes and evaluates", async () => {
  using space = await workspace();
  const script = `import { evaluate, train } from "${new URL("../../mod.ts", import.meta.url)}";
    const common = { backend: "cpu", threads: 1 }, out = "run", evaluation = { instances: 2, solve: false };
    await train({ ...common, env: "kuhn", model: "model", out, iterations: 0, groups: 1, evaluation });
    await train({ out, resume: true, iterations: 1 });
    console.log(\`\${(await evaluate(out, { ...common, ...evaluation })).iteration}\`);`;
  Deno.writeTextFileSync(space.file("main.js"), script);
  assert.equal(
    await runDeno(["run", "--no-prompt", "-RW", "-S=systemMemoryInfo", "main.js"], space.path),
    "1\n",
  );
});
