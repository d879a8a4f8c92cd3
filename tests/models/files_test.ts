import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { FINAL_NORM } from "../../models/decoder/architecture.ts";
import { loadAdapter, loadModel, saveAdapter, saveModel } from "../../models/hf/builtin.ts";
import { CHUNK_VALUES, readTensors, writeTensors } from "../../models/hf/safetensors.ts";
import { elementCount } from "../../models/parameters.ts";
import { InputError } from "../../util/errors.ts";
import { assertRefused, editJson, temporaryFolder } from "../support/folders.ts";
import { adapter, architecture, base } from "../support/models.ts";

const RUNS = { seed: 1, numRuns: 60 };

const tensor = fc.array(fc.nat(4), { maxLength: 3 }).chain((shape) => {
  const length = { minLength: elementCount(shape), maxLength: elementCount(shape) };
  const data = fc.float32Array({ ...length, noNaN: true, noDefaultInfinity: true });
  return data.map((data) => ({ shape, data }));
});
const text = fc.string({ unit: "grapheme" });
const tensorMaps = fc.map(text.map((name) => `${name}.weight`), tensor, { maxKeys: 5 });

/** A small valid file, and its bytes. */
async function writeSample(path: string) {
  const entries = [...adapter.tensors].slice(0, 2);
  await writeTensors(path, new Map(entries));
  return await Deno.readFile(path);
}

Deno.test("tensors and metadata come back from a file bit for bit", async () => {
  using folder = temporaryFolder();
  const property = fc.asyncProperty(tensorMaps, text, async (tensors, note) => {
    await writeTensors(folder.file("t"), tensors, { note });
    assert.deepEqual(await readTensors(folder.file("t")), {
      tensors,
      metadata: { format: "pt", note },
    });
  });
  await fc.assert(property, RUNS);
});

Deno.test("tensors that straddle or exceed the write buffer come back whole", async () => {
  using folder = temporaryFolder();
  const lengths = [CHUNK_VALUES - 3, 7, 0, 2 * CHUNK_VALUES + 1, 5];
  const tensors = new Map(lengths.map((length, index) => {
    const data = Float32Array.from({ length }, (_, i) => i + index);
    return [`${index}.weight`, { shape: [length], data }];
  }));
  await writeTensors(folder.file("t"), tensors);
  assert.deepEqual((await readTensors(folder.file("t"))).tensors, tensors);
});

Deno.test("a tensor file that is cut short anywhere is refused by name", async () => {
  using folder = temporaryFolder();
  const path = folder.file("cut.safetensors"), bytes = await writeSample(path);
  const property = fc.asyncProperty(fc.nat(bytes.length - 1), async (length) => {
    await Deno.writeFile(path, bytes.subarray(0, length));
    await assertRefused(readTensors(path), /cut\.safetensors is cut short/);
  });
  await fc.assert(property, { ...RUNS, examples: [[0], [7], [8], [bytes.length - 1]] });
});

Deno.test("a damaged byte gives a refusal or well-formed tensors, never a crash", async () => {
  using folder = temporaryFolder();
  const path = folder.file("damaged.safetensors"), bytes = await writeSample(path);
  const value = fc.oneof(fc.nat(255), fc.integer({ min: 0x30, max: 0x39 }));
  const property = fc.asyncProperty(fc.nat(bytes.length - 1), value, async (at, value) => {
    await Deno.writeFile(path, bytes.with(at, value));
    const result = await readTensors(path).catch((error: Error) => error);
    if (result instanceof Error) {
      return assert.ok(result instanceof InputError && result.message.includes(path), result);
    }
    for (const { shape, data } of result.tensors.values()) {
      assert.ok(data.length === elementCount(shape) && data.every(Number.isFinite));
    }
  });
  await fc.assert(property, { ...RUNS, numRuns: 400 });
});

Deno.test("a model and its adapter come back from their folders unchanged", async () => {
  using folder = temporaryFolder();
  await saveModel(folder.path, base);
  await saveAdapter(folder.path, architecture, adapter);
  const { tokenizer, ...rest } = await loadModel(folder.path);
  assert.deepEqual(rest, { kind: "builtin", architecture, tensors: base.tensors });
  assert.deepEqual(tokenizer.words, base.tokenizer.words);
  assert.deepEqual(await loadAdapter(folder.path, architecture), adapter);
});

Deno.test("a model whose config or tensors we would misread is refused", async () => {
  using folder = temporaryFolder();
  const configs: [object, RegExp][] = [
    [{ model_type: "gpt2" }, /model_type/],
    [{ tie_word_embeddings: false }, /lacks the tensor lm_head/],
    [{ rope_scaling: { rope_type: "yarn" } }, /rope_scaling/],
    [{ num_key_value_heads: 3 }, /not a multiple/],
    [{ vocab_size: 7 }, /vocab_size is 7/],
    [{ num_hidden_layers: 3 }, /lacks the tensor model\.layers\.2/],
    [{ num_hidden_layers: 1 }, /unexpected tensor model\.layers\.1/],
    [{ intermediate_size: 44 }, /has shape \[40,24\], not \[44,24\]/],
  ];
  for (const [changes, cause] of configs) {
    await saveModel(folder.path, base);
    editJson(folder.file("config.json"), changes);
    await assertRefused(loadModel(folder.path), cause);
  }
  const spoilt = {
    shape: [architecture.width],
    data: new Float32Array(architecture.width).fill(NaN),
  };
  await saveModel(folder.path, { ...base, tensors: new Map(base.tensors).set(FINAL_NORM, spoilt) });
  await assertRefused(
    loadModel(folder.path),
    /model\.norm\.weight holds a value that is not finite/,
  );
});

Deno.test("an adapter that we would misread is refused", async () => {
  using folder = temporaryFolder();
  const configs: [object, RegExp][] = [
    [{ lora_alpha: 0 }, /lora_alpha/],
    [{ use_dora: true }, /use_dora is not supported/],
    [{ modules_to_save: ["lm_head"] }, /modules_to_save/],
    [{ rank_pattern: { q_proj: 8 }, alpha_pattern: { q_proj: 1 } }, /rank_pattern, alpha_pattern/],
    [{ bias: "all" }, /bias: "all"/],
    [{ init_lora_weights: "pissa" }, /init_lora_weights: "pissa"/],
    [{ peft_type: "IA3" }, /peft_type: "IA3"/],
    [{ target_modules: ["q_proj"] }, /unexpected tensor .*k_proj/],
    [{ r: 4 }, /has shape \[3,24\], not \[4,24\]/],
  ];
  for (const [changes, cause] of configs) {
    await saveAdapter(folder.path, architecture, adapter);
    editJson(folder.file("adapter_config.json"), changes);
    await assertRefused(loadAdapter(folder.path, architecture), cause);
  }
});

Deno.test("modules that an adapter leaves out start fresh, and can learn", async () => {
  using folder = temporaryFolder();
  const tensors = new Map([...adapter.tensors].filter(([name]) => name.includes("v_proj")));
  await saveAdapter(folder.path, architecture, { ...adapter, tensors });
  await assertRefused(loadAdapter(folder.path, architecture), /lacks the tensor .*q_proj/);
  editJson(folder.file("adapter_config.json"), { target_modules: ["v_proj"] });
  const loaded = (await loadAdapter(folder.path, architecture)).tensors;
  for (const [name, { shape, data }] of adapter.tensors) {
    if (tensors.has(name)) assert.deepEqual(loaded.get(name), { shape, data });
    else assert.equal(loaded.get(name)!.data.some((value) => value !== 0), name.includes("lora_A"));
  }
});
