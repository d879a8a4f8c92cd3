/**
 * Most Linux systems give 2 MiB pages only to memory that asks for them. They are several times
 * cheaper to touch first than 4 KiB ones, and a product's strided reads miss the TLB less.
 */

export const HUGE_PAGE_BYTES = 2 ** 21;
const MADV_HUGEPAGE = 14;

/** Asks for them over `bytes` from the start of `memory`, if Deno may call libc without a prompt. */
export function askForHugePages(memory: WebAssembly.Memory, bytes: number): void {
  if (Deno.build.os !== "linux") return;
  if (Deno.permissions.querySync({ name: "ffi" }).state !== "granted") return;
  try {
    const libc = Deno.dlopen("libc.so.6", {
      madvise: { parameters: ["pointer", "usize", "i32"], result: "i32" },
    });
    libc.symbols.madvise(
      Deno.UnsafePointer.of(new Uint8Array(memory.buffer)),
      BigInt(bytes),
      MADV_HUGEPAGE,
    );
    libc.close();
  } catch {
    // Another libc: small pages work as well, only slower.
  }
}
