/** How the native library is found, checked and kept within its arrays, and what runs without it. */

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { cpSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import type { Backend, Precision } from "../../kernels/backend.ts";
import { attentionBackwardCase, attentionCase } from "../../kernels/cases/attention.ts";
import type { Case } from "../../kernels/cases/case.ts";
import * as layers from "../../kernels/cases/layers.ts";
import { linearBackwardCase, linearCase } from "../../kernels/cases/linear.ts";
import { callKernel, uploadArgs } from "../../kernels/cases/run.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { cacheLibrary } from "../../kernels/cpu/native/cache.ts";
import { checkAgainstWasm } from "../../kernels/cpu/native/check.ts";
import { LIBRARIES } from "../../kernels/cpu/native/checksums.ts";
import { Scope } from "../../kernels/scope.ts";
import { InputError } from "../../util/errors.ts";
import {
  ALL_INSTRUCTIONS,
  AUTO_INSTRUCTIONS,
  BF16,
  HAS_BF16,
  INSTRUCTIONS,
  openInstructions,
} from "../support/backends.ts";
import { filesIn, temporaryFolder } from "../support/folders.ts";
import { REPOSITORY, runDeno } from "../support/scripts.ts";
import { checkCase } from "./check.ts";

const NATIVE = ALL_INSTRUCTIONS.filter((name) => name !== "wasm");
const sha256 = (bytes: Uint8Array) => createHash("sha256").update(bytes).digest("hex");

/** A test that is skipped on a host for which there is no native code. */
function testNative(name: string, fn: () => Promise<void>) {
  Deno.test({ name, ignore: NATIVE.length === 0, fn });
}

Deno.test("each library has the checksum that is recorded for it", async () => {
  for (const library of Object.values(LIBRARIES)) {
    const bytes = await Deno.readFile(new URL(`kernels/cpu/native/${library!.file}`, REPOSITORY));
    assert.equal(sha256(bytes), library!.sha256);
  }
});

Deno.test("the fastest instructions are chosen, unless earlier ones can be repeated", async () => {
  const unusable: Backend["variants"][] = [{ matmul: "shared-32x32" }, { instructions: "unknown" }];
  for (const variants of [undefined, ...unusable]) {
    using backend = await openCpu({ threads: 1, variants });
    assert.deepEqual(backend.variants, { instructions: INSTRUCTIONS[0] });
  }
});

Deno.test("the precision decides on bf16 products, and outranks an earlier choice", async () => {
  const choose = async (precision?: Precision, instructions = "unknown") => {
    using backend = await openCpu({ threads: 1, precision, variants: { instructions } });
    assert.equal(backend.device.includes("bf16"), backend.variants.instructions === BF16);
    return backend.variants.instructions;
  };
  assert.equal(await choose("auto"), AUTO_INSTRUCTIONS);
  assert.equal(await choose("auto", INSTRUCTIONS[0]), INSTRUCTIONS[0]);
  assert.equal(await choose("auto", BF16), HAS_BF16 ? BF16 : INSTRUCTIONS[0]);
  assert.equal(await choose("f32", BF16), INSTRUCTIONS[0]);
  assert.equal(await choose(undefined, BF16), INSTRUCTIONS[0]);
  for (const earlier of INSTRUCTIONS) {
    if (HAS_BF16) assert.equal(await choose("bf16", earlier), BF16);
    else await assert.rejects(choose("bf16", earlier), InputError);
  }
});

/** Opens the backend under `root` in a new process, and returns its device and a product's result. */
async function openElsewhere(root: URL, flags: string[], folder: string): Promise<string> {
  const script = join(folder, "main.ts");
  await Deno.writeTextFile(
    script,
    `import { openCpu } from "${new URL("kernels/cpu/backend.ts", root)}";
    using cpu = await openCpu({ threads: 2 });
    const a = cpu.allocate(1), c = cpu.allocate(1);
    cpu.write(a, Float32Array.of(3));
    cpu.matmul({ layout: "nn", a, b: a, c, m: 1, n: 1, k: 1, accumulate: false });
    console.log(cpu.device, "=>", new Float32Array((await cpu.read([c]))[0])[0]);`,
  );
  return (await runDeno(["run", "--no-config", ...flags, script], folder)).trim();
}

const fallback = (reason: string) =>
  new RegExp(`^WebAssembly SIMD, 2 threads; native code is off: ${reason} => 9$`, "s");

testNative("without permission for FFI, WebAssembly runs and says why", async () => {
  using folder = temporaryFolder();
  assert.match(await openElsewhere(REPOSITORY, [], folder.path), fallback("it needs --allow-ffi"));
  assert.match(await openElsewhere(REPOSITORY, ["--allow-ffi"], folder.path), /^native .* => 9$/);
});

testNative(
  "a library that computes wrongly or does not load gives way to WebAssembly",
  async () => {
    using folder = temporaryFolder();
    for (const name of ["kernels", "util"]) {
      cpSync(new URL(name, REPOSITORY), folder.file(name), { recursive: true });
    }
    const open = () => openElsewhere(pathToFileURL(`${folder.path}/`), ["-A"], folder.path);
    // The host now calls the wrong native kernel, as it would with a library of another version.
    const source = folder.file("kernels/cpu/native/library.ts");
    const swapped = Deno.readTextFileSync(source).replace(
      /("swiglu",)(\s+)("swigluBackward",)/,
      "$3$2$1",
    );
    Deno.writeTextFileSync(source, swapped);
    assert.match(await open(), fallback("swiglu.* wrote to gateUp.*"));

    Deno.writeTextFileSync(
      folder.file("kernels/cpu/native", LIBRARIES[Deno.build.os]!.file),
      "junk",
    );
    assert.match(await open(), fallback("Could not open library.*"));
  },
);

Deno.test("the check on opening notices a result that is slightly off", async () => {
  using wasm = await openInstructions("wasm", 1);
  using faulty = await openInstructions("wasm", 1);
  await checkAgainstWasm(faulty, wasm);
  const rmsNorm = faulty.rmsNorm.bind(faulty);
  faulty.rmsNorm = (args) => rmsNorm({ ...args, epsilon: args.epsilon + 0.01 });
  await assert.rejects(checkAgainstWasm(faulty, wasm), /its rmsNorm differs from WebAssembly's/);
});

/** Serves the repository, and counts the requests for a library. REMATCH_CACHE is a new folder. */
function serveWithCache() {
  const folder = temporaryFolder(),
    before = Deno.env.get("REMATCH_CACHE"),
    counts = { downloads: 0 };
  const types: Record<string, string> = {
    ts: "application/typescript",
    js: "text/javascript",
    wasm: "application/wasm",
  };
  const server = Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, async ({ url }) => {
    const { pathname } = new URL(url), type = types[pathname.split(".").at(-1)!];
    if (!type) counts.downloads++;
    const body = await Deno.readFile(new URL(`.${pathname}`, REPOSITORY)).catch(() => null);
    return new Response(body, {
      status: body ? 200 : 404,
      headers: { "content-type": type ?? "" },
    });
  });
  Deno.env.set("REMATCH_CACHE", folder.file("cache"));
  return {
    folder,
    counts,
    root: new URL(`http://127.0.0.1:${server.addr.port}/`),
    async [Symbol.asyncDispose]() {
      if (before === undefined) Deno.env.delete("REMATCH_CACHE");
      else Deno.env.set("REMATCH_CACHE", before);
      await server.shutdown();
      folder[Symbol.dispose]();
    },
  };
}

testNative("from a URL the library is downloaded once, and then needs no network", async () => {
  await using site = serveWithCache();
  const open = (...flags: string[]) => openElsewhere(site.root, flags, site.folder.path);
  // An earlier server may have had this port, and left its files in Deno's cache.
  const offline = ["-A", "--deny-net"], reload = `--reload=${site.root}`;
  assert.match(await open(...offline, reload), fallback("caching it needs --allow-net"));
  assert.match(
    await open("--allow-ffi", "--allow-import"),
    fallback("caching it needs --allow-env"),
  );
  assert.match(await open("-A"), /^native .* => 9$/);
  assert.match(await open(...offline), /^native .* => 9$/);
  assert.equal(site.counts.downloads, 1);
});

const LINUX = LIBRARIES.linux!, LINUX_PATH = `kernels/cpu/native/${LINUX.file}`;

Deno.test("the cache replaces a damaged library, and keeps no wrong or failed download", async () => {
  await using site = serveWithCache();
  const url = new URL(LINUX_PATH, site.root);
  const [path, same] = await Promise.all([1, 2].map(() => cacheLibrary(url, LINUX.sha256)));
  assert.deepEqual([basename(path), same], [`${LINUX.sha256}.so`, path]);
  await Deno.writeTextFile(path, "damaged");
  assert.equal(sha256(await Deno.readFile(await cacheLibrary(url, LINUX.sha256))), LINUX.sha256);

  await assert.rejects(cacheLibrary(url, "0".repeat(64)), /wrong checksum/);
  await assert.rejects(cacheLibrary(new URL("none.so", url), "0".repeat(64)), /HTTP 404/);
  assert.deepEqual(filesIn(dirname(path)), [basename(path)]);
});

Deno.test({
  name: "the cache is private, and is not used where other users can write",
  ignore: Deno.build.os === "windows",
  async fn() {
    await using site = serveWithCache();
    const cache = () => cacheLibrary(new URL(LINUX_PATH, site.root), LINUX.sha256);
    const folder = dirname(await cache());
    assert.equal((await Deno.stat(folder)).mode! & 0o777, 0o700);
    for (
      const [path, mode] of [[folder, 0o770], [folder, 0o1777], [dirname(folder), 0o777]] as const
    ) {
      await Deno.chmod(path, mode);
      await assert.rejects(cache(), ({ message }: Error) => message.includes(`write to ${path}:`));
      await Deno.chmod(path, 0o700);
    }
    await Deno.chmod(dirname(folder), 0o1777);
    assert.equal(dirname(await cache()), folder);
  },
});

const TREE = { rows: 9, heads: 2, kvHeads: 1, headDim: 8, depth: 9, roots: 1 };
const HEADS = { rows: 3, heads: 2, kvHeads: 1, headDim: 8, normed: true };
const LAYER = {
  rows: 5,
  inputs: 16,
  sections: [8, 4],
  format: "bf16",
  rank: 2,
  bias: true,
} as const;

/** A case of each kernel that reaches native code, with the arrays whose lengths are not its concern. */
const GUARDED: [Case, string[]][] = [
  ...(["nt", "nn", "tn"] as const).map((layout): [Case, string[]] => [
    layers.matmulCase({ layout, m: 2, n: 5, k: 16, accumulate: false }),
    [],
  ]),
  [linearCase({ ...LAYER, residual: "apart" }), []],
  [linearBackwardCase(LAYER), ["y", "bias"]],
  [attentionCase(TREE), ["ends"]],
  [attentionBackwardCase(TREE), ["ends"]],
  [layers.rmsNormCase({ rows: 3, width: 8 }), []],
  [layers.rmsNormBackwardCase({ rows: 3, width: 8, accumulate: false, frozen: false }), ["y"]],
  [layers.splitHeadsCase(HEADS), ["angles"]],
  [layers.splitHeadsBackwardCase({ ...HEADS, frozen: false }), ["angles", "q", "k", "v"]],
  [layers.swigluCase({ rows: 3, width: 8 }), []],
  [layers.swigluBackwardCase({ rows: 3, width: 8 }), ["out"]],
];

function callWith(backend: Backend, { kernel, build }: Case, change: (args: never) => object) {
  using scope = new Scope(backend);
  const host = build() as Record<string, unknown>, changed = { ...host, ...change(host as never) };
  // The adapter's matrices are listed at the top level too, where a change reaches them.
  if (host.lora) changed.lora = { ...host.lora, a: changed.a, b: changed.b };
  callKernel(backend, kernel, uploadArgs(scope, changed));
}

for (const instructions of NATIVE) {
  Deno.test(`${instructions} refuses a short array and a bad size`, async () => {
    using backend = await openInstructions(instructions, 2);
    for (const [testCase, unused] of GUARDED) {
      callWith(backend, testCase, () => ({}));
      for (const [name, value] of Object.entries(testCase.build())) {
        const isSize = /^([mnk]|rows|inputs|width|heads|kvHeads|headDim)$/.test(name);
        const wrong = ArrayBuffer.isView(value) && !unused.includes(name)
          ? [(value as Float32Array).slice(0, -1)]
          : typeof value === "number" && isSize
          ? [0, -4, 0.5, NaN, 2 ** 24]
          : [];
        for (const replacement of wrong) {
          const call = () => callWith(backend, testCase, () => ({ [name]: replacement }));
          assert.throws(call, RangeError, `${testCase.name} took a wrong ${name}`);
        }
      }
    }
  });

  Deno.test(`${instructions} refuses an index that is out of bounds, and works on`, async () => {
    using backend = await openInstructions(instructions, 2);
    for (const [testCase] of GUARDED) {
      for (
        const name of ["positions", "pathStarts", "paths"].filter((key) => key in testCase.build())
      ) {
        for (const at of [0, -1]) {
          const change = (args: Record<string, Uint32Array>) => (
            { [name]: args[name].with(at, 2 ** 32 - 1) }
          );
          assert.throws(() => callWith(backend, testCase, change), /out of bounds/, testCase.name);
        }
      }
      await checkCase(backend, testCase);
    }
  });
}

Deno.test("an array of another backend is refused", async () => {
  using backend = await openCpu({ threads: 1 });
  using other = await openCpu({ threads: 1 });
  const own = backend.allocate(8), far = other.view(other.allocate(2 ** 26), 2 ** 26 - 64, 4);
  const call = (out: typeof own) => backend.swiglu({ gateUp: own, out, rows: 1, width: 4 });
  assert.throws(() => call(far), /another backend/);
  assert.throws(() => call({ length: 4 }), /not allocated by the cpu backend/);
});
