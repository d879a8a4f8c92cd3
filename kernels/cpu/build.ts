/**
 * Compiles `assembly/` to `kernels.wasm`, which is committed so that a URL import finds it.
 * The compiler is pinned in `build.lock`: a user's first command downloads all of `deno.lock`.
 */

import asc from "npm:assemblyscript@0.28.20/asc";

const { error, stderr } = await asc.main([
  "assembly/mod.ts",
  ...["--baseDir", import.meta.dirname!, "--outFile", "kernels.wasm"],
  ...["-O3", "--converge", "--noAssert", "--runtime", "stub", "--use", "abort="],
  ...["--enable", "simd,relaxed-simd,threads"],
  ...["--importMemory", "--sharedMemory", "--noExportMemory", "--maximumMemory", "65536"],
], {
  // AssemblyScript wants imports without the ".ts" that Deno's linter wants spelled out.
  readFile: (name: string, folder: string): Promise<string | null> =>
    Deno.readTextFile(`${folder}/${name}`).then(
      (text) => text.replaceAll('.ts";', '";'),
      () => null,
    ),
});
if (error) throw new Error(stderr.toString(), { cause: error });
