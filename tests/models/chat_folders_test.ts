/** Whole chats in generated model folders, against transformers. */

import assert from "node:assert/strict";
import type { Random } from "../../envs/environment.ts";
import { openCpu } from "../../kernels/cpu/backend.ts";
import { RandomStream } from "../../kernels/random.ts";
import { computeLogits } from "../../models/hf/rounding.ts";
import type { ChatTokenizer } from "../../models/tokenizers/chat.ts";
import { TokenTree } from "../../models/tree.ts";
import { routeTo } from "../../trainers/rollout/action_trie.ts";
import { ChatTranscript } from "../../trainers/rollout/chat_transcript.ts";
import { baseModelToDevice, openBaseModel } from "../../trainers/run/base_model.ts";
import { InputError } from "../../util/errors.ts";
import { drawForm, type FolderForm, TEMPLATES, writeChatFolder } from "../support/chat_folders.ts";
import { assertClose } from "../support/close.ts";
import { assertRefused, editJson, temporaryFolder } from "../support/folders.ts";
import { tokensTo } from "../support/models.ts";
import { runOracle, testWithOracle } from "../support/oracle.ts";

const FOLDERS = Number(Deno.env.get("REMATCH_TEST_FOLDERS") ?? 48);
const PIECES = [
  "heads",
  " heads",
  "tails",
  "It's",
  "I'LL",
  "a b",
  "  1",
  "12345",
  "²3",
  "٣",
  ".",
  "\n",
]
  .concat(
    "\n\n",
    " ",
    "\t",
    "e\u0301",
    "é",
    "🙂",
    "o'clock",
    "<tool>",
    "<action>",
    "x\u0085 y",
    "▁z",
  );

async function open(folder: string, thinking = false) {
  const base = await openBaseModel(folder, { thinking });
  assert.ok(base.kind === "pretrained");
  return base;
}

/** Plays two attempts of random texts, and returns each prompt as messages and as ids. */
function promptsOf(tokenizer: ChatTokenizer, random: Random) {
  const text = () => Array.from({ length: 1 + random.int(8) }, () => random.pick(PIECES)).join("");
  const memory = random.pick(["both", "reflection"] as const);
  const options = { rules: text(), memory, mode: "free", contextTokens: 2000 } as const;
  const transcript = new ChatTranscript(new TokenTree(), tokenizer, options);
  const seen = (node: number) => (
    { messages: transcript.messages, ids: tokensTo(transcript.tree, node) }
  );
  return [1, 2].flatMap(() => {
    const move = seen(transcript.prompt({ observation: text(), actions: ["heads", text()] }, 8));
    transcript.answer(tokenizer.encodeReply(text()));
    transcript.conclude({ observation: text(), reward: 0, won: false });
    const reflection = seen(transcript.reflectionPrompt(8));
    transcript.remember(tokenizer.encode(text()));
    return [move, reflection];
  });
}

testWithOracle("a chat has transformers' ids and logits, or its folder is refused", async () => {
  using folder = temporaryFolder();
  using backend = await openCpu({ threads: 1 });
  const cases = [];
  for (let index = 0; index < FOLDERS; index++) {
    const random = new RandomStream(index), form = drawForm(random);
    const path = await writeChatFolder(folder.file(`${index}`), form);
    const thinking = TEMPLATES[form.template].includes("enable_thinking") && index % 2 === 0;
    const base = await open(path, thinking).catch((error) => {
      assert.ok(error instanceof InputError, error);
      assert.match(error.message, /prefix space in ByteLevel|"normalized", which is not supported/);
    });
    if (!base) continue;
    const prompts = promptsOf(base.tokenizer, random), ids = prompts.map(({ ids }) => ids);
    const load = async () => (await baseModelToDevice(backend, base)).decoder;
    const logits = (await computeLogits(load, ids.slice(-1)))[0].at(-1)!;
    const job = { folder: path, thinking, chats: prompts.map(({ messages }) => messages) };
    cases.push({ form, ids, logits, job: { ...job, texts: [], logits: true } });
  }
  assert.ok(cases.length > 0.8 * FOLDERS, `only ${cases.length} folders were read`);
  const verdicts = await runOracle("chat.py", cases.map(({ job }) => job)) as {
    chatIds: number[][];
    logits: number[];
  }[];
  const differing = cases.filter(({ ids }, n) => `${ids}` !== `${verdicts[n].chatIds}`);
  assert.deepEqual(differing.map(({ form }) => JSON.stringify(form)), []);
  cases.forEach(({ logits }, n) => assertClose(logits, verdicts[n].logits));
});

Deno.test("a reply starts with the token that the whole chat has there", async () => {
  using folder = temporaryFolder();
  const cases: [FolderForm["steps"], FolderForm["template"], string][] = [
    ["prepend", "plainRoles", "heads"],
    ["first", "plainRoles", "heads"],
    ["prepend", "touching", "▁heads"],
    ["first", "touching", "heads"],
    ["first", "bracketed", "▁heads"],
    ["first", "headings", "heads"],
    ["gpt2", "bracketed", "Ġheads"],
    ["spaced", "thinking", "heads"],
  ];
  for (const [steps, template, first] of cases) {
    const { tokenizer } = await open(
      await writeChatFolder(folder.path, { family: "llama", steps, template }),
    );
    const { vocab } = tokenizer.definition.model;
    const rest = { prefix: "heads", suffix: "", words: ["tails"], maxWords: 1 };
    const tokensOf = (action: string, open?: typeof rest) =>
      routeTo(tokenizer, { observation: "", actions: open ? [] : [action], open }, action)!
        .steps.map(({ token }) => token);
    assert.deepEqual(tokensOf("heads"), [vocab[first]], `${steps}, ${template}`);
    assert.deepEqual(tokensOf("headstails", rest), [vocab[first], vocab.tails]);
  }
});

Deno.test("what would be misread is refused by name", async () => {
  const tokenizer = "tokenizer.json", settings = "tokenizer_config.json";
  const template = (body: string) => ({
    chat_template: `{% for m in messages %}${body}{% endfor %}`,
  });
  const cases: [string, object, RegExp][] = [
    [
      settings,
      { tokenizer_class: "CodeLlamaTokenizer" },
      /tokenizer_class CodeLlamaTokenizer is not/,
    ],
    [settings, { auto_map: { AutoTokenizer: ["own.Own", null] } }, /auto_map.AutoTokenizer/],
    [settings, { split_special_tokens: true }, /split_special_tokens/],
    [settings, { pad_token: { content: "<pad>", single_word: true } }, /pad_token: single_word/],
    [settings, template("{{ m.content | upper }}"), /changes or drops the text/],
    [settings, template("{{ m.content | tojson }}"), /changes or drops the text/],
    [settings, template("{{ loop.index }}{{ m.content }}"), /words each turn differently/],
    [settings, template("{% if loop.revindex < 6 %}{{ m.content }}{% endif %}"), /drops the text/],
    [tokenizer, { normalizer: { type: "Precompiled" } }, /the normalizer Precompiled/],
    [tokenizer, { pre_tokenizer: { type: "Split", behavior: "MergedWithNext" } }, /MergedWithNext/],
    [tokenizer, { model: { type: "Unigram", vocab: [] } }, /"Unigram" is not supported/],
    [tokenizer, { model: { dropout: 0.1, vocab: {}, merges: [] } }, /dropout/],
  ];
  using folder = temporaryFolder();
  const form = { family: "llama", steps: "gpt2", template: "thinking" } as const;
  for (const [file, changes, cause] of cases) {
    await writeChatFolder(folder.path, form);
    editJson(folder.file(file), changes);
    await assertRefused(open(folder.path), cause);
  }
  Deno.writeTextFileSync(folder.file("adapter_config.json"), "{}");
  await assertRefused(
    open(await writeChatFolder(folder.path, form)),
    /also an adapter_config.json/,
  );
});

Deno.test("a template prints a fixed date, however it asks for one", async () => {
  using folder = temporaryFolder();
  const chat_template = `{{ strftime_now("%B %-d, %Y") }} {{ date_string }}${TEMPLATES.thinking}`;
  const form = { family: "llama", steps: "gpt2", template: "thinking" } as const;
  const { tokenizer } = await open(
    await writeChatFolder(folder.path, { ...form, settings: { chat_template } }),
  );
  assert.equal(tokenizer.template.segments.start, "July 26, 2024 26 Jul 2024<|open|>system\n");
});
