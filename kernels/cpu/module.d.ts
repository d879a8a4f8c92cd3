/** The compiled kernels, not yet bound to a memory. */
export const module: WebAssembly.Module;
