/**
 * Prints the value of DENO_V8_FLAGS for our tasks. None changes a bit of any result.
 * Deno refuses to start with a flag that it does not know, so they are tried first.
 */

/** V8 pairs WebAssembly's 128-bit vectors into x86's 256-bit ones, which doubles `cpu`'s products. */
const PAIRED_VECTORS = "--no-wasm-bounds-checks,--experimental-wasm-revectorize";
/** Else V8 takes an iteration's objects to be long-lived, and lets them pile up as garbage. */
const YOUNG_OBJECTS = "--no-allocation-site-pretenuring";
/** Else V8 doubles its young generation some hundreds of iterations into a run, for no speed. */
const STEADY_HEAP = "--min-semi-space-size=16,--max-semi-space-size=16";
/** Deno refuses an empty value too. */
const NO_CHANGE = "--no-expose-gc";

function areKnown(flags: string): boolean {
  const args = ["run", `--v8-flags=${flags}`, "--no-config", "data:text/javascript,"];
  return new Deno.Command(Deno.execPath(), { args }).outputSync().success;
}

const ours = [
  ...Deno.build.arch === "x86_64" ? [PAIRED_VECTORS] : [],
  `${YOUNG_OBJECTS},${STEADY_HEAP}`,
];
// The user's own come last and so win: `--wasm-bounds-checks` turns the first off.
const flags = [...ours.filter(areKnown), Deno.env.get("DENO_V8_FLAGS")];
console.log(flags.filter(Boolean).join(",") || NO_CHANGE);
