import assert from "node:assert/strict";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { baseShapes, FINAL_NORM, loraShapes } from "../../models/decoder/architecture.ts";
import { loadModel, saveModel } from "../../models/hf/builtin.ts";
import { exportMerged, type MergeOptions } from "../../models/hf/export.ts";
import { openPretrained, pretrainedToDevice } from "../../models/hf/pretrained.ts";
import { relativeError } from "../../models/hf/rounding.ts";
import { readTensors } from "../../models/hf/safetensors.ts";
import { Parameters } from "../../models/parameters.ts";
import { InputError } from "../../util/errors.ts";
import { assertClose } from "../support/close.ts";
import { assertRefused, filesIn, readJsonFile, temporaryFolder } from "../support/folders.ts";
import {
  adapter,
  architecture,
  base,
  forest,
  freshLogProbs,
  llama,
  lora,
  noise,
  roundedTo,
  writePretrained,
} from "../support/models.ts";
import { testOnCpu } from "../support/training.ts";

const measure = { prompts: [[1, 2, 3, 4]], openBackend: () => openCpu({ threads: 1 }) };

testOnCpu("merged equals unmerged: tied, untied, and in several chunks", async (backend) => {
  using folder = temporaryFolder();
  const { tree, targets } = forest(3, 6);
  const wide = { ...llama, layers: 1, mlpWidth: 44_000 };
  for (const [name, sizes] of Object.entries({ architecture, llama, wide })) {
    const shapes = loraShapes(sizes, lora), tensors = noise(shapes, 2, 0.5);
    await writePretrained(folder.file(name), sizes, { format: "bf16" });
    const source = await openPretrained(folder.file(name)), out = folder.file("out", name);
    await exportMerged(source, { adapter: { ...lora, tensors } }, out, { f32: true });
    assert.equal(readJsonFile(`${out}/config.json`).dtype, "float32");

    const unmerged = (await pretrainedToDevice(backend, source))
      .withAdapter({ ...lora, weights: new Parameters(backend, shapes).write(tensors) });
    const merged = await pretrainedToDevice(backend, await openPretrained(out));
    assertClose(
      await freshLogProbs(merged, tree, targets, 1),
      await freshLogProbs(unmerged, tree, targets, 1),
      name,
    );
  }
});

Deno.test("a large change is written in the source's format, beside its other files", async () => {
  using folder = temporaryFolder();
  await writePretrained(folder.file("in"), llama, { format: "bf16", shards: 2 });
  Deno.writeTextFileSync(folder.file("blob"), "{{ messages }}");
  Deno.symlinkSync("../blob", folder.file("in", "chat_template.jinja"));
  const tensors = noise(baseShapes(llama), 7, 1);
  await exportMerged(await openPretrained(folder.file("in")), { tensors }, folder.file("out"), {
    measure,
  });
  Deno.removeSync(folder.file("blob"));

  assert.deepEqual(filesIn(folder.file("out")), [
    "chat_template.jinja",
    "config.json",
    "model.safetensors",
  ]);
  assert.equal(Deno.readTextFileSync(folder.file("out", "chat_template.jinja")), "{{ messages }}");
  const written = await readTensors(folder.file("out", "model.safetensors"));
  assert.deepEqual(written.tensors, roundedTo("bf16", tensors));
});

Deno.test("the built-in model exports as a built-in model, into an empty folder", async () => {
  using folder = temporaryFolder();
  await saveModel(folder.file("base"), base);
  Deno.mkdirSync(folder.file("out"));
  await exportMerged(await openPretrained(folder.file("base")), { adapter }, folder.file("out"), {
    measure,
  });
  const { tokenizer, tensors } = await loadModel(folder.file("out"));
  assert.deepEqual(tokenizer.words, base.tokenizer.words);
  assert.notDeepEqual(tensors, base.tensors);
});

Deno.test("an export that fails leaves nothing behind and overwrites nothing", async () => {
  using folder = temporaryFolder();
  await writePretrained(folder.file("in"), llama, { format: "f16" });
  const source = await openPretrained(folder.file("in")), before = filesIn(folder.path);
  const tensors = noise(baseShapes(llama), 7, 1);
  for (const out of [source.folder, folder.file("in", "config.json")]) {
    await assertRefused(exportMerged(source, { tensors }, out, {}), /is not an empty folder/);
  }
  tensors.get(FINAL_NORM)!.data[0] = Infinity;
  await assertRefused(
    exportMerged(source, { tensors }, folder.file("out"), { measure }),
    /not finite in f32/,
  );
  assert.deepEqual(filesIn(folder.path), before);
  assert.equal([...Deno.readDirSync(folder.path)].length, 1);
});

Deno.test("a model is written in f32 if it overflows f16, or is too large to measure", async () => {
  using folder = temporaryFolder();
  await writePretrained(folder.file("in"), llama, { format: "f16" });
  const source = await openPretrained(folder.file("in")), tensors = noise(baseShapes(llama), 7, 1);
  const write = (name: string, options: MergeOptions) =>
    exportMerged(source, { tensors }, folder.file(name), options);
  assert.equal((await write("small", { measure })).dtype, "f16");

  const openBackend = async () =>
    Object.assign(await measure.openBackend(), {
      allocate() {
        throw new InputError("the backend is out of memory");
      },
    });
  const unmeasured = { dtype: "f32", errors: {} };
  assert.deepEqual(await write("large", { measure: { ...measure, openBackend } }), unmeasured);
  tensors.get(FINAL_NORM)!.data[0] = 1e5;
  assert.deepEqual(await write("overflow", { measure }), unmeasured);
  assert.deepEqual(
    (await readTensors(folder.file("overflow", "model.safetensors"))).tensors,
    tensors,
  );
});

Deno.test("the error is relative to the trained change, with and without each position's mean", () => {
  const logits = (...values: number[]) => [[new Float32Array(values)]];
  assert.equal(relativeError(logits(5, 5), logits(9, 1), logits(10, 0)), 0.25);
  assert.equal(relativeError(logits(5, 5), logits(9, 1), logits(11, 3)), 0.5);
  assert.equal(relativeError(logits(0, 0), logits(101, 99), logits(100, 100)), 1);
});
