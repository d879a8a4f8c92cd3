// @ts-self-types="./module.d.ts"
// Deno runs source imports, but its type checker cannot parse them yet. Hence this JavaScript file.
import source module from "./kernels.wasm";

export { module };
