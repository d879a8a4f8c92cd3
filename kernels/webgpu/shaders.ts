/** Every shader, with the files that it builds on. */

import adamw from "../wgsl/adamw.wgsl" with { type: "text" };
import addBias from "../wgsl/add_bias.wgsl" with { type: "text" };
import advantages from "../wgsl/advantages.wgsl" with { type: "text" };
import attention from "../wgsl/attention.wgsl" with { type: "text" };
import attentionBackward from "../wgsl/attention_backward.wgsl" with { type: "text" };
import attentionBackwardKeys from "../wgsl/attention_backward_keys.wgsl" with { type: "text" };
import attentionBackwardQueries from "../wgsl/attention_backward_queries.wgsl" with {
  type: "text",
};
import attentionMerge from "../wgsl/attention_merge.wgsl" with { type: "text" };
import attentionPaths from "../wgsl/attention_paths.wgsl" with { type: "text" };
import attentionSummarize from "../wgsl/attention_summarize.wgsl" with { type: "text" };
import attentionSummary from "../wgsl/attention_summary.wgsl" with { type: "text" };
import attentionTile from "../wgsl/attention_tile.wgsl" with { type: "text" };
import block from "../wgsl/block.wgsl" with { type: "text" };
import columnSums from "../wgsl/column_sums.wgsl" with { type: "text" };
import finite from "../wgsl/finite.wgsl" with { type: "text" };
import gather from "../wgsl/gather.wgsl" with { type: "text" };
import gatherBackward from "../wgsl/gather_backward.wgsl" with { type: "text" };
import heads from "../wgsl/heads.wgsl" with { type: "text" };
import linear from "../wgsl/linear.wgsl" with { type: "text" };
import matmul from "../wgsl/matmul.wgsl" with { type: "text" };
import matmulRegister from "../wgsl/matmul_register.wgsl" with { type: "text" };
import matmulShared from "../wgsl/matmul_shared.wgsl" with { type: "text" };
import norm from "../wgsl/norm.wgsl" with { type: "text" };
import padRows from "../wgsl/pad_rows.wgsl" with { type: "text" };
import policy from "../wgsl/policy.wgsl" with { type: "text" };
import policyLoss from "../wgsl/policy_loss.wgsl" with { type: "text" };
import rmsNorm from "../wgsl/rms_norm.wgsl" with { type: "text" };
import rmsNormBackward from "../wgsl/rms_norm_backward.wgsl" with { type: "text" };
import rmsNormGain from "../wgsl/rms_norm_gain.wgsl" with { type: "text" };
import sample from "../wgsl/sample.wgsl" with { type: "text" };
import sigmoid from "../wgsl/sigmoid.wgsl" with { type: "text" };
import splitHeads from "../wgsl/split_heads.wgsl" with { type: "text" };
import splitHeadsBackward from "../wgsl/split_heads_backward.wgsl" with { type: "text" };
import squareSums from "../wgsl/square_sums.wgsl" with { type: "text" };
import sumBySubgroups from "../wgsl/sum_by_subgroups.wgsl" with { type: "text" };
import sumByTree from "../wgsl/sum_by_tree.wgsl" with { type: "text" };
import sumParts from "../wgsl/sum_parts.wgsl" with { type: "text" };
import swiglu from "../wgsl/swiglu.wgsl" with { type: "text" };
import swigluBackward from "../wgsl/swiglu_backward.wgsl" with { type: "text" };
import weights from "../wgsl/weights.wgsl" with { type: "text" };
import type { Shader } from "./shader.ts";

export const GATHER: Shader = { name: "gather", sources: [weights, gather] };
export const GATHER_BACKWARD: Shader = { name: "gather_backward", sources: [gatherBackward] };
export const MATMUL_REGISTER: Shader = {
  name: "matmul_register",
  sources: [weights, block, matmul, matmulRegister],
};
export const MATMUL_SHARED: Shader = {
  name: "matmul_shared",
  sources: [weights, block, matmul, matmulShared],
};
export const PAD_ROWS: Shader = { name: "pad_rows", sources: [padRows] };
export const SUM_PARTS: Shader = { name: "sum_parts", sources: [sumParts] };
export const COLUMN_SUMS: Shader = { name: "column_sums", sources: [columnSums] };
export const LINEAR_BY_TREE: Shader = {
  name: "linear",
  sources: [weights, block, sumByTree, linear],
};
export const LINEAR_BY_SUBGROUPS: Shader = {
  name: "linear_subgroups",
  sources: [weights, block, sumBySubgroups, linear],
  usesSubgroups: true,
};
export const ADD_BIAS: Shader = { name: "add_bias", sources: [addBias] };
export const RMS_NORM: Shader = { name: "rms_norm", sources: [rmsNorm] };
export const RMS_NORM_BACKWARD: Shader = { name: "rms_norm_backward", sources: [rmsNormBackward] };
export const RMS_NORM_GAIN: Shader = { name: "rms_norm_gain", sources: [rmsNormGain] };
export const SPLIT_HEADS: Shader = { name: "split_heads", sources: [heads, splitHeads] };
export const SPLIT_HEADS_BACKWARD: Shader = {
  name: "split_heads_backward",
  sources: [heads, splitHeadsBackward],
};
export const ATTENTION: Shader = {
  name: "attention",
  sources: [block, attentionTile, attentionPaths, attention],
};
export const ATTENTION_MERGE: Shader = { name: "attention_merge", sources: [attentionMerge] };
export const ATTENTION_SUMMARIZE: Shader = {
  name: "attention_summarize",
  sources: [attentionSummary, attentionSummarize],
};
const BACKWARD_SOURCES = [block, attentionTile, attentionSummary, attentionBackward];
export const ATTENTION_BACKWARD_QUERIES: Shader = {
  name: "attention_backward_queries",
  sources: [...BACKWARD_SOURCES, attentionPaths, attentionBackwardQueries],
};
export const ATTENTION_BACKWARD_KEYS: Shader = {
  name: "attention_backward_keys",
  sources: [...BACKWARD_SOURCES, attentionBackwardKeys],
};
export const SWIGLU: Shader = { name: "swiglu", sources: [sigmoid, swiglu] };
export const SWIGLU_BACKWARD: Shader = {
  name: "swiglu_backward",
  sources: [sigmoid, swigluBackward],
};
export const POLICY_LOSS: Shader = { name: "policy_loss", sources: [policy, policyLoss] };
export const SAMPLE: Shader = { name: "sample", sources: [policy, sample] };
export const ADVANTAGES: Shader = { name: "advantages", sources: [advantages] };
export const SQUARE_SUMS: Shader = { name: "square_sums", sources: [finite, squareSums] };
export const NORM: Shader = { name: "norm", sources: [finite, norm] };
export const ADAMW: Shader = { name: "adamw", sources: [finite, adamw] };
