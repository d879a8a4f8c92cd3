/** Finds and opens the native library, without ever making Deno prompt for a permission. */

import { fileURLToPath } from "node:url";
import { LIBRARIES } from "./checksums.ts";

/** The kernels that the library has, in the order of their numbers in `kernels.c`. */
export const NATIVE_KERNELS = [
  "matmul",
  "matvec",
  "attention",
  "attentionBackward",
  "rmsNorm",
  "rmsNormBackward",
  "splitHeads",
  "splitHeadsBackward",
  "swiglu",
  "swigluBackward",
] as const;

/** The library's builds of the kernels. `avx512bf16` is `avx512` with bf16 products. */
export type NativeBuild = "avx512bf16" | "avx512" | "avx2";

/** The signature of each build's one export. */
export const RUN_TASK = {
  parameters: ["u32", "u32", "u32", "u32", "pointer", "pointer"],
  result: "i32",
} as const;

/** Runs one task of a kernel. Returns 0 if an index in an array was out of bounds. */
export type RunNativeTask = (
  kernel: number,
  task: number,
  tasks: number,
  scratch: number,
  heap: Deno.PointerValue,
  args: Deno.PointerValue,
) => number;

/** One build of the kernels, in a library that stays open for the life of this thread. */
export interface NativeCode {
  build: NativeBuild;
  /** The file, which each Worker opens again. */
  path: string;
  runTask: RunNativeTask;
}

async function findLibrary(): Promise<string> {
  const { os, arch } = Deno.build, library = arch === "x86_64" ? LIBRARIES[os] : undefined;
  if (!library) throw new Error(`it is not built for ${os} on ${arch}`);
  if (Deno.permissions.querySync({ name: "ffi" }).state !== "granted") {
    throw new Error("it needs --allow-ffi");
  }
  const url = new URL(library.file, import.meta.url);
  if (url.protocol === "file:") return fileURLToPath(url);
  const { cacheLibrary } = await import("./cache.ts");
  return await cacheLibrary(url, library.sha256);
}

/**
 * The builds that this processor can run, fastest first. Throws the reason if there is none.
 * bf16 products count as the fastest only on AMD's processors. On Intel's they are reported to take
 * twice as long as f32: https://github.com/libxsmm/tpp-mlir/pull/1025
 */
export async function openNativeBuilds(): Promise<NativeCode[]> {
  const path = await findLibrary();
  const query = { parameters: [], result: "i32" } as const;
  const { symbols } = Deno.dlopen(path, {
    level: query,
    hasBf16: query,
    isAmd: query,
    avx512bf16: RUN_TASK,
    avx512: RUN_TASK,
    avx2: RUN_TASK,
  });
  const level = symbols.level();
  if (level < 3) throw new Error("this processor has no AVX2");
  const builds: NativeBuild[] = level === 4 ? ["avx512", "avx2"] : ["avx2"];
  if (level === 4 && symbols.hasBf16()) builds[symbols.isAmd() ? "unshift" : "push"]("avx512bf16");
  return builds.map((build) => ({ build, path, runTask: symbols[build] }));
}
