import assert from "node:assert/strict";
import { baseShapes, FINAL_NORM, loraShapes } from "../../models/decoder/architecture.ts";
import { loadModel, saveModel } from "../../models/hf/builtin.ts";
import { exportMerged } from "../../models/hf/export.ts";
import { openPretrained, pretrainedToDevice } from "../../models/hf/pretrained.ts";
import { readTensors } from "../../models/hf/safetensors.ts";
import { Parameters } from "../../models/parameters.ts";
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

Deno.test("trained weights are written in the source's format, beside its other files", async () => {
  using folder = temporaryFolder();
  await writePretrained(folder.file("in"), llama, { format: "bf16", shards: 2 });
  Deno.writeTextFileSync(folder.file("blob"), "{{ messages }}");
  Deno.symlinkSync("../blob", folder.file("in", "chat_template.jinja"));
  const tensors = noise(baseShapes(llama), 7, 1);
  await exportMerged(await openPretrained(folder.file("in")), { tensors }, folder.file("out"));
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
  await exportMerged(await openPretrained(folder.file("base")), { adapter }, folder.file("out"));
  const { tokenizer, tensors } = await loadModel(folder.file("out"));
  assert.deepEqual(tokenizer.words, base.tokenizer.words);
  assert.notDeepEqual(tensors, base.tensors);
});

Deno.test("an export that fails leaves nothing behind and overwrites nothing", async () => {
  using folder = temporaryFolder();
  await writePretrained(folder.file("in"), llama, { format: "f16" });
  const source = await openPretrained(folder.file("in")), before = filesIn(folder.path);
  const tensors = noise(baseShapes(llama), 7, 1);
  await assertRefused(exportMerged(source, { tensors }, source.folder), /in: it is not empty/);
  await assertRefused(
    exportMerged(source, { tensors }, folder.file("in", "config.json")),
    /cannot export/,
  );
  tensors.get(FINAL_NORM)!.data[0] = 1e5;
  await assertRefused(exportMerged(source, { tensors }, folder.file("out")), /not finite in f16/);
  assert.deepEqual(filesIn(folder.path), before);
  assert.equal([...Deno.readDirSync(folder.path)].length, 1);
});
