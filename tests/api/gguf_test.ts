/** GGUF exports, as llama.cpp's server reads them. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { serveGguf } from "../../bench/support/llama_server.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { evaluate, type ExportOptions, exportRun, type Message } from "../../mod.ts";
import { loraShapes } from "../../models/decoder/architecture.ts";
import { saveAdapter } from "../../models/hf/peft.ts";
import { computeLogits } from "../../models/hf/rounding.ts";
import { RunFolder } from "../../trainers/run/folder.ts";
import { agentToDevice, readAgent } from "../../trainers/run/saved_agent.ts";
import { FAMILIES, type FolderForm, writeChatFolder } from "../support/chat_folders.ts";
import { assertWithin } from "../support/close.ts";
import { assertRefused, filesIn } from "../support/folders.ts";
import { lora, noise } from "../support/models.ts";
import { testWithLlamaCpp } from "../support/oracle.ts";
import { bandit, MISS } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

const CHAT: Message[] = [
  { role: "system", content: "Rules: it's heads.\n\nOr tails, at 12 o'clock  123." },
  { role: "user", content: "I'LL toss é 🙂\n<action>heads</action>" },
  { role: "assistant", content: "heads" },
  { role: "user", content: "a b: heads." },
];
/** One thread, and attention in f32. */
const EXACT = ["-t", "1", "-np", "1", "-ctk", "f32", "-ctv", "f32", "-fa", "off"];

/** A workspace with a run whose adapter changes the logits as much as they vary. */
async function runOf(form: FolderForm) {
  const space = await workspace(), architecture = FAMILIES[form.family];
  const model = await writeChatFolder(space.file("chat"), form);
  const { run } = await space.train("run", { env: bandit, model, attempts: 1, iterations: 0 });
  const tensors = noise(loraShapes(architecture, lora), 2, 0.5);
  await saveAdapter(join(run, "adapter"), architecture, { ...lora, tensors });
  const toGguf = (name: string, options: ExportOptions = {}) =>
    exportRun(run, space.file(name), { gguf: true, backend: "cpu", ...options });
  return { ...space, run, toGguf };
}

async function ownLogProbs(run: string) {
  using backend = await openCpu({ threads: 1 });
  const saved = await readAgent(new RunFolder(run));
  assert.ok(saved.base.kind === "pretrained");
  const load = async () => (await agentToDevice(backend, saved)).decoder;
  const logits = (await computeLogits(load, [saved.base.tokenizer.encodeChat(CHAT)]))[0].at(-1)!;
  const total = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0));
  return logits.map((logit) => logit - total);
}

/** The server renders the chat and tokenizes it, so this tests the whole file. */
async function servedLogProbs(folder: string, vocabulary: number) {
  await using server = await serveGguf(join(folder, "model.gguf"), EXACT);
  const request = { messages: CHAT, max_tokens: 1, grammar: 'root ::= "a"' };
  const response = await fetch(`${server.url}/chat/completions`, {
    method: "POST",
    body: JSON.stringify({ ...request, logprobs: true, top_logprobs: vocabulary }),
  });
  const answer = await response.json(), logProbs = new Float32Array(vocabulary).fill(NaN);
  assert.ok(response.ok, JSON.stringify(answer));
  for (const { id, logprob } of answer.choices[0].logprobs.content[0].top_logprobs) {
    logProbs[id] = logprob;
  }
  return logProbs;
}

const FORMS: FolderForm[] = [
  { family: "llama", steps: "llama3", template: "headed" },
  { family: "qwen2", steps: "qwen2", template: "touching" },
  { family: "qwen3", steps: "qwen2", template: "thinking" },
  { family: "llama", steps: "smollm", template: "headings" },
  { family: "llama", steps: "gpt2", template: "bracketed" },
  { family: "llama", steps: "prepend", template: "plainRoles" },
  { family: "llama", steps: "first", template: "plainRoles" },
  { family: "llama", steps: "first", template: "bracketed" },
];

for (const form of FORMS) {
  testWithLlamaCpp(
    `llama.cpp gives a chat our logits: ${Object.values(form).join(", ")}`,
    async () => {
      using space = await runOf(form);
      const expected = await ownLogProbs(space.run);
      const margins = form === FORMS[0] ? { f32: 1e-3, f16: 0.02, q8_0: 0.3 } : { f32: 1e-3 };
      for (const [dtype, margin] of Object.entries(margins)) {
        const { out } = await space.toGguf(dtype, { dtype } as ExportOptions);
        assertWithin(await servedLogProbs(out, expected.length), expected, margin, dtype);
      }
    },
  );
}

testWithLlamaCpp(
  "a served agent takes only legal actions, and may write bytes that are no text",
  async () => {
    using space = await runOf(FORMS[2]);
    const { out } = await space.toGguf("out");
    await using server = await serveGguf(join(out, "model.gguf"), ["-t", "1"]);
    const { replies, warnings } = await evaluate(space.run, {
      env: bandit,
      model: server.url,
      instances: 8,
      attempts: 3,
    });
    assert.deepEqual([replies.total, replies.illegal, warnings], [8 * (3 + 2), 0, []]);

    const turn = {
      observation: "",
      actions: ['"a"\\\f\u0085é'],
      open: { prefix: "say[", suffix: "]", words: ["x", "y"] },
      numbers: [{ min: -1.25, max: 30.5, decimals: 2 }, { min: 7, max: 123 }],
    };
    const env = {
      ...bandit,
      *play() {
        yield turn;
        return MISS;
      },
    };
    const settings = { env, model: server.url, mode: "choose", attempts: 1 } as const;
    const mixed = await evaluate(settings, { instances: 16, topK: 0, temperature: 2 });
    assert.deepEqual([mixed.replies.total, mixed.replies.illegal], [16, 0]);
  },
);

Deno.test("a GGUF file is f16 only if that keeps the trained change, and a forced type is measured", async () => {
  using space = await runOf(FORMS[2]);
  const chosen = await space.toGguf("chosen"), forced = await space.toGguf("q8", { dtype: "q8_0" });
  assert.deepEqual(filesIn(chosen.out), ["README.md", "agent.json", "agent.py", "model.gguf"]);
  assert.deepEqual([chosen.kind, chosen.dtype, forced.dtype], ["gguf", "f16", "q8_0"]);
  assert.ok(forced.errors.q8_0! > 5 * chosen.errors.f16!);

  const tensors = noise(loraShapes(FAMILIES.qwen3, lora), 2, 0.03);
  await saveAdapter(join(space.run, "adapter"), FAMILIES.qwen3, { ...lora, tensors });
  assert.equal((await space.toGguf("slight")).dtype, "f32");
  assert.match((await space.toGguf("lost", { dtype: "f16" })).warnings.join(), /rounding to f16/);
});

Deno.test("what llama.cpp would read differently is refused, and leaves nothing", async () => {
  const form = { family: "llama", template: "thinking" } as const;
  const cases: [FolderForm, RegExp][] = [
    [{ ...form, steps: "falcon" }, /its pre-tokenizer is none of/],
    [{ ...form, steps: "spaced" }, /adds a prefix space/],
    [{ ...form, steps: "gpt2", flags: { rstrip: true } }, /<\|open\|> takes in the white space/],
  ];
  for (const [form, cause] of cases) {
    using space = await runOf(form);
    await assertRefused(space.toGguf("out"), cause);
    assert.throws(() => Deno.statSync(space.file("out")), Deno.errors.NotFound);
  }
  using space = await workspace();
  const { run } = await space.train("run", { env: bandit, iterations: 0 });
  await assertRefused(exportRun(run, space.file("out"), { gguf: true }), /the built-in one is not/);
  await assertRefused(exportRun(run, space.file("a.gguf"), { gguf: true }), /out is a folder/);
  await assertRefused(exportRun(run, space.file("out"), { dtype: "f16" }), /dtype needs gguf/);
});
