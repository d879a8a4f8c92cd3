import assert from "node:assert/strict";
import { verdict } from "../../cli/commands/doctor.ts";
import { AWKWARD_CASES } from "../../kernels/cases/table.ts";
import { testOnWebGpu } from "../support/backends.ts";
import { succeeds } from "./support.ts";

testOnWebGpu("doctor names the adapter and checks every case", async ({ info }) => {
  const { stdout, stderr } = await succeeds(["doctor"]);
  const [kind, pick] = info.isFallbackAdapter ? ["software", "cpu"] : ["hardware", "webgpu"];
  assert.ok(stdout.includes(`adapter:  ${info.description}, ${kind}\nauto:     ${pick}`));
  assert.ok(stdout.includes(`all ${AWKWARD_CASES.length} cases agree`));
  assert.doesNotMatch(stderr, /XDG_RUNTIME_DIR/);
});

Deno.test("doctor is content without an adapter", async () => {
  const foreignApi = Deno.build.os === "darwin" ? "dx12" : "metal";
  const { stdout } = await succeeds(["doctor"], { env: { DENO_WEBGPU_BACKEND: foreignApi } });
  assert.match(stdout, /^adapter: +none, which is fine.*\nauto: +cpu$/m);
});

Deno.test("doctor fails on a mismatch, and names only the cases that differ", () => {
  const { text, exitCode } = verdict([
    { name: "rope", error: 1e-7, ok: true },
    { name: "matmul", error: 0.5, ok: false },
  ]);
  assert.equal(exitCode, 1);
  assert.match(text, /^1 of 2 cases differ.*\n {2}matmul: 5\.0e-1\nTrain with --backend cpu/);
});
