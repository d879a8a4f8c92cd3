import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { baseShapes, EMBEDDING, UNTIED_HEAD } from "../../models/decoder/architecture.ts";
import { Decoder } from "../../models/decoder/decoder.ts";
import { isBuiltinModel, saveModel } from "../../models/hf/builtin.ts";
import { parseConfig, toHfConfig } from "../../models/hf/config.ts";
import { asBytes, decode, encode } from "../../models/hf/dtypes.ts";
import { openPretrained, pretrainedToDevice } from "../../models/hf/pretrained.ts";
import { readHeader } from "../../models/hf/safetensors.ts";
import { Parameters } from "../../models/parameters.ts";
import { InputError } from "../../util/errors.ts";
import { testOnBackends } from "../support/backends.ts";
import { assertClose } from "../support/close.ts";
import { assertRefused, editJson, readJsonFile, temporaryFolder } from "../support/folders.ts";
import {
  architecture,
  base,
  forest,
  freshLogProbs,
  llama,
  noise,
  roundedTo,
  writePretrained,
} from "../support/models.ts";
import { testOnCpu } from "../support/training.ts";

const { tree, targets } = forest();
const logProbsOf = (decoder: Decoder) => freshLogProbs(decoder, tree, targets, 1);
const parse = (changes: object) => parseConfig({ ...toHfConfig(llama), ...changes }, "config.json");

/** A file of this header, then `length` bytes of nothing, which take no room on disk. */
function writeSparse(path: string, header: object, length: number) {
  const json = new TextEncoder().encode(JSON.stringify(header));
  Deno.writeFileSync(path, asBytes(new BigUint64Array([BigInt(json.length)])));
  Deno.writeFileSync(path, json, { append: true });
  Deno.truncateSync(path, 8 + json.length + length);
}

testOnBackends("16-bit shards equal their f32 twin, in half the memory", async (backend) => {
  using folder = temporaryFolder();
  for (const format of ["bf16", "f16"] as const) {
    const tensors = roundedTo(format, noise(baseShapes(llama), 1, 1));
    await writePretrained(folder.file(format), llama, { format, shards: 2, tensors });
    const pretrained = await openPretrained(folder.file(format));
    const frozen = await pretrainedToDevice(backend, pretrained);
    const twin = new Decoder(llama, new Parameters(backend, baseShapes(llama)).write(tensors));
    assertClose(await logProbsOf(frozen), await logProbsOf(twin));
    assert.equal(2 * frozen.base.get(EMBEDDING).length, twin.base.get(EMBEDDING).length);
    const { weights } = await pretrainedToDevice(backend, pretrained, { trainable: true });
    assert.deepEqual(await weights.read(), tensors);
  }
});

testOnCpu("stacks of several chunks and of odd sizes arrive whole", async (backend) => {
  using folder = temporaryFolder();
  const wide = { ...llama, layers: 1, width: 1000, mlpWidth: 1100 };
  const tensors = new Map(Array.from(baseShapes(wide), ([name, shape], index) => {
    const length = shape.reduce((a, b) => a * b);
    return [name, { shape, data: new Float32Array(length).map((_, i) => (i + index) % 251) }];
  }));
  await writePretrained(folder.path, wide, { format: "bf16", tensors });
  const pretrained = await openPretrained(folder.path);
  // Rows of 1100 are not whole groups of 8, so even frozen weights are f32.
  assert.equal(pretrained.format, "f32");
  const { base } = await pretrainedToDevice(backend, pretrained);
  const stack = new Float32Array(
    (await backend.read([base.get("model.layers.0.mlp.gate_up_proj.weight")]))[0],
  );
  ["gate", "up"].forEach((part, index) => {
    const { data } = tensors.get(`model.layers.0.mlp.${part}_proj.weight`)!;
    assert.ok(data.every((value, i) => value === stack[index * data.length + i]), part);
  });
});

testOnBackends("activations past f16's range stay finite and exact", async (backend) => {
  using folder = temporaryFolder();
  const tensors = noise(baseShapes(llama), 1, 1);
  // Powers of two scale exactly: the gated values grow 2¹⁸-fold, and the next layer undoes that.
  const scaled = new Map(Array.from(tensors, ([name, { shape, data }]) => {
    const factor = /up_proj/.test(name) ? 2 ** 18 : /down_proj.weight/.test(name) ? 2 ** -18 : 1;
    return [name, { shape, data: data.map((value) => value * factor) }];
  }));
  const results = [];
  for (const version of [tensors, scaled]) {
    await writePretrained(folder.path, llama, { format: "bf16", tensors: version });
    results.push(
      await logProbsOf(await pretrainedToDevice(backend, await openPretrained(folder.path))),
    );
  }
  assertClose(results[1], results[0]);
});

Deno.test("bf16 rounds to the nearest value, and ties to even", () => {
  const values = new Float32Array([1 + 2 ** -8, 1 + 3 * 2 ** -8, -1 - 2 ** -8 - 2 ** -20, 1.999]);
  const rounded = decode(encode(values, "bf16"), "bf16", new Float32Array(4));
  assert.deepEqual([...rounded], [1, 1 + 2 ** -6, -1 - 2 ** -7, 2]);
});

Deno.test("a folder of links opens, with the end tokens of both configs", async () => {
  using folder = temporaryFolder();
  await writePretrained(folder.file("blobs"), llama, { shards: 2 });
  editJson(folder.file("blobs", "config.json"), { eos_token_id: 7 });
  Deno.writeTextFileSync(folder.file("blobs", "generation_config.json"), '{"eos_token_id":[9,3]}');
  Deno.mkdirSync(folder.file("snapshot"));
  for (const { name } of Deno.readDirSync(folder.file("blobs"))) {
    Deno.symlinkSync(`../blobs/${name}`, folder.file("snapshot", name));
  }
  const pretrained = await openPretrained(folder.file("snapshot"));
  assert.deepEqual([pretrained.architecture, pretrained.endTokens], [llama, [9, 3, 7]]);

  editJson(folder.file("blobs", "generation_config.json"), { eos_token_id: 44 });
  await assertRefused(
    openPretrained(folder.file("blobs")),
    /generation_config.json: eos_token_id 44/,
  );
});

Deno.test("only a folder with a word-level tokenizer is the built-in model", async () => {
  using folder = temporaryFolder();
  assert.ok(!await isBuiltinModel(folder.path));
  await saveModel(folder.path, base);
  assert.ok(await isBuiltinModel(folder.path));
  editJson(folder.file("tokenizer.json"), { model: { type: "BPE" } });
  assert.ok(!await isBuiltinModel(folder.path));
});

Deno.test("both ways of writing rotary settings give one architecture", () => {
  const rope_parameters = { ...toHfConfig(llama).rope_scaling as object, rope_theta: 100 };
  const modern = parse({ rope_theta: undefined, rope_scaling: null, rope_parameters });
  assert.deepEqual(modern.architecture, llama);
});

Deno.test("a config field that would change the arithmetic is refused by name", () => {
  const cases: [object, RegExp][] = [
    [{ model_type: "gemma3", hidden_size: undefined }, /^config.json: model_type: "gemma3"[^;]*$/],
    [{ architectures: ["LlamaForSequenceClassification"] }, /architectures.0: "LlamaForSeq/],
    [{ hidden_act: "gelu" }, /hidden_act: "gelu" is not supported/],
    [{ use_sliding_window: true }, /use_sliding_window/],
    [{ sliding_window: 128 }, /sliding_window/],
    [{ layer_types: ["full_attention", "sliding_attention"] }, /layer_types.1/],
    [{ rope_scaling: { rope_type: "yarn", factor: 4 } }, /rope_scaling.rope_type: "yarn"/],
    [{ rope_scaling: { type: "linear", factor: 4 } }, /rope_scaling.type: "linear"/],
    [{ rope_scaling: { factor: 4 } }, /rope_scaling.factor/],
    [{ rope_scaling: { rope_type: "llama3", factor: 4 } }, /rope_scaling needs/],
    [{ rope_scaling: { mrope_section: [1, 2] } }, /rope_scaling.mrope_section/],
    [{ rope_parameters: { rope_type: "default" } }, /rope_scaling and rope_parameters disagree/],
    [{ partial_rotary_factor: 0.5 }, /partial_rotary_factor/],
    [{ rope_interleaved: true }, /rope_interleaved/],
    [{ quantization_config: { quant_method: "awq" } }, /quantization_config/],
    [{ auto_map: { AutoModel: "custom.Model" } }, /auto_map/],
    [{ logit_scale: 0 }, /logit_scale/],
    [{ is_causal: false }, /is_causal/],
    [{ model_type: "qwen3" }, /mlp_bias/],
    [{ head_dim: 12 }, /head_dim is 12/],
    [{ num_hidden_layers: 1e9 }, /num_hidden_layers/],
  ];
  for (const [changes, message] of cases) {
    assert.throws(() => parse(changes), { name: "InputError", message }, `${message}`);
  }
  const harmless = { _name_or_path: "x", pad_token_id: 0, use_cache: true, pruned_heads: {} };
  assert.deepEqual(parse(harmless).architecture, llama);
});

Deno.test("shards that are missing, misplaced or outside the folder are refused by name", async () => {
  using folder = temporaryFolder();
  const index = folder.file("model.safetensors.index.json");
  const move = (name: string, shard: string) => () =>
    editJson(index, { weight_map: { ...readJsonFile(index).weight_map, [name]: shard } });
  const second = folder.file("model-2.safetensors");
  const cases: [() => void, RegExp][] = [
    [() => Deno.removeSync(second), /model-2\.safetensors: no such file/],
    [() => Deno.truncateSync(second, Deno.statSync(second).size - 1), /model-2.* is cut short/],
    [
      () => Deno.writeTextFileSync(second, "version https://git-lfs"),
      /model-2.* not a safetensors/,
    ],
    [() => Deno.writeTextFileSync(second, "!", { append: true }), /model-2.* goes on after/],
    [() => Deno.removeSync(index), /has neither model\.safetensors nor/],
    [move(EMBEDDING, "model-2.safetensors"), /model-1.* holds model\.embed_tokens/],
    [move("extra", "model-2.safetensors"), /model-2.* lacks the tensor extra/],
    ...["../model-1.safetensors", "..\\a.safetensors", second, "config.json"].map((
      shard,
    ): [() => void, RegExp] => [move(EMBEDDING, shard), /index\.json: .* in this folder/]),
    [() => editJson(folder.file("config.json"), { vocab_size: 2 ** 24 }), /has shape \[44,24\]/],
    [() => editJson(folder.file("config.json"), { mlp_bias: false }), /unexpected tensor .*bias/],
  ];
  for (const [spoil, cause] of cases) {
    await writePretrained(folder.path, llama, { shards: 2 });
    spoil();
    await assertRefused(openPretrained(folder.path), cause);
  }
});

testOnCpu("a tied model may hold a copy of its head, but not another head", async (backend) => {
  using folder = temporaryFolder();
  const placeWith = async (head = base.tensors.get(EMBEDDING)!) => {
    const tensors = new Map(base.tensors).set(UNTIED_HEAD, head);
    await writePretrained(folder.path, architecture, { tensors });
    return await pretrainedToDevice(backend, await openPretrained(folder.path));
  };
  await placeWith();
  const other = noise(baseShapes(architecture), 9, 1).get(EMBEDDING);
  await assertRefused(placeWith(other), /lm_head.weight differs.*tie_word_embeddings/);
});

testOnCpu("a weight that is not finite is refused by name", async (backend) => {
  using folder = temporaryFolder();
  for (const format of ["bf16", "f16"] as const) {
    const tensors = noise(baseShapes(llama), 1, 1);
    tensors.get(UNTIED_HEAD)!.data[5] = -Infinity;
    await writePretrained(folder.path, llama, { format, tensors });
    const placing = pretrainedToDevice(backend, await openPretrained(folder.path));
    await assertRefused(placing, /lm_head.weight holds a value that is not finite/);
  }
});

Deno.test("offsets past 4 GiB are read exactly", async () => {
  using folder = temporaryFolder();
  const far = 6e9, path = folder.file("large");
  writeSparse(path, {
    a: { dtype: "BF16", shape: [3e4, 1e5], data_offsets: [0, far] },
    b: { dtype: "F32", shape: [2], data_offsets: [far, far + 8] },
  }, far + 8);
  assert.equal((await readHeader(path)).stored.get("b")!.start, Deno.statSync(path).size - 8);
});

Deno.test("a header is accepted exactly when its tensors tile the file", async () => {
  using folder = temporaryFolder();
  const path = folder.file("t"), slip = fc.constantFrom(0, 0, 0, 0, 0, 0, 0, 0, 0, 2, -2, 2 ** 40);
  const entry = fc.record({
    dtype: fc.constantFrom("F32", "BF16", "F16", "F32", "BF16", "F16", "I8"),
    shape: fc.array(fc.integer({ min: 1, max: 4 }), { maxLength: 3 }),
    slips: fc.tuple(slip, slip),
  });
  let accepted = 0;
  const property = fc.asyncProperty(fc.array(entry, { maxLength: 3 }), async (entries) => {
    let length = 0;
    const header = entries.map(({ dtype, shape, slips }, index) => {
      const bytes = shape.reduce((a, b) => a * b, dtype === "F32" ? 4 : 2);
      const data_offsets = [length + slips[0], (length += bytes) + slips[1]];
      return [`t${index}`, { dtype, shape, data_offsets }];
    });
    writeSparse(path, Object.fromEntries(header.reverse()), length);
    const result = await readHeader(path).catch((error: Error) => error);
    if (entries.every(({ dtype, slips }) => dtype !== "I8" && `${slips}` === "0,0")) {
      assert.ok(!(result instanceof Error) && result.stored.size === entries.length);
      accepted++;
    } else assert.ok(result instanceof InputError && result.message.includes(path));
  });
  await fc.assert(property, { seed: 1, numRuns: 150 });
  assert.ok(accepted > 20 && accepted < 130, `${accepted} were accepted`);
});
