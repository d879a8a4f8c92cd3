import assert from "node:assert/strict";
import { join } from "node:path";
import { verdict } from "../../cli/commands/doctor.ts";
import { AWKWARD_CASES } from "../../kernels/cases/table.ts";
import { AUTO_INSTRUCTIONS, BF16, INSTRUCTIONS, testOnWebGpu } from "../support/backends.ts";
import { ROOT, succeeds } from "./support.ts";

testOnWebGpu("doctor names the adapter and checks every case", async ({ info }) => {
  const { stdout, stderr } = await succeeds(["doctor"]);
  const [kind, pick] = info.isFallbackAdapter ? ["software", "cpu"] : ["hardware", "webgpu"];
  assert.ok(stdout.includes(`adapter:  ${info.description}, ${kind}\nauto:     ${pick}`));
  assert.ok(stdout.includes(`all ${AWKWARD_CASES.length} cases agree`));
  assert.doesNotMatch(stderr, /XDG_RUNTIME_DIR/);
});

const NO_ADAPTER = { DENO_WEBGPU_BACKEND: Deno.build.os === "darwin" ? "dx12" : "metal" };

Deno.test("doctor is content without an adapter, and names the cpu's instructions", async () => {
  const { stdout } = await succeeds(["doctor"], { env: NO_ADAPTER });
  assert.match(stdout, /^adapter: +none, which is fine.*\nauto: +cpu$/m);
  const label = { avx512: "native AVX-512", avx2: "native AVX2" }[INSTRUCTIONS[0]] ?? "WebAssembly";
  assert.ok(stdout.startsWith(`cpu:      ${label}`), stdout);
  assert.match(
    stdout,
    AUTO_INSTRUCTIONS === BF16 ? /^bf16: .* use AVX-512 BF16$/m : /^bf16: .* are f32/m,
  );
});

Deno.test("doctor says why native code is off", async () => {
  const args = ["run", "-A", "--deny-ffi", join(ROOT, "cli/main.ts"), "doctor"];
  const { code, stdout } = await new Deno.Command(Deno.execPath(), { args, env: NO_ADAPTER })
    .output();
  assert.equal(code, 0);
  const reason =
    /^cpu: +WebAssembly SIMD, .*; native code is off: it (needs --allow-ffi|is not built)/;
  assert.match(new TextDecoder().decode(stdout), reason);
});

Deno.test("doctor fails on a mismatch, and names only the cases that differ", () => {
  const { text, exitCode } = verdict([
    { name: "rope", error: 1e-7, ok: true },
    { name: "matmul", error: 0.5, ok: false },
  ]);
  assert.equal(exitCode, 1);
  assert.match(text, /^1 of 2 cases differ.*\n {2}matmul: 5\.0e-1\nTrain with --backend cpu/);
});
