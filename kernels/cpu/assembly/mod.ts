// The AssemblyScript source of kernels.wasm. Rebuild it with `deno task build:wasm`.

export { adamW, sumSquares } from "./adamw.ts";
export { advantages } from "./advantages.ts";
export { attention } from "./attention.ts";
export { addAncestorShares, attentionBackward } from "./attention_backward.ts";
export { matmul } from "./matmul.ts";
export { matvec } from "./matvec.ts";
export { rmsNorm, rmsNormBackward, splitHeads, splitHeadsBackward } from "./norm.ts";
export { policyLoss } from "./policy.ts";
export { addBias, copy, gather, gatherBackward, sumRows, swiglu, swigluBackward } from "./rows.ts";
export { sample } from "./sample.ts";
export { useWideTile } from "./tile.ts";

// The host never calls these. An export is not inlined into its only caller, so V8 optimizes it as
// soon as it is hot.
export { attendBlock } from "./attention.ts";
export { differentiateBand } from "./attention_backward.ts";
export { multiply } from "./matmul.ts";
export { dotFourBf16, dotFourF16, dotFourF32 } from "./matvec.ts";
export { toGradients } from "./policy.ts";
export { drawColumn, fillBins } from "./sample.ts";
