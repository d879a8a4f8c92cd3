/** What an export tells other programs and people: its settings, its card, and the card's loop. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { serveGguf } from "../../bench/support/llama_server.ts";
import {
  type Config,
  type Environment,
  exportRun,
  type Message,
  type TrainOptions,
} from "../../mod.ts";
import { loadChatTokenizer } from "../../models/tokenizers/chat.ts";
import { playRollout } from "../../trainers/rollout/attempts.ts";
import { noOpponent } from "../../trainers/rollout/batch.ts";
import { RemotePlayer } from "../../trainers/rollout/remote_player.ts";
import { succeeds, TINY } from "../cli/support.ts";
import { writeChatModel } from "../support/chat.ts";
import { writeChatFolder } from "../support/chat_folders.ts";
import { readJsonFile } from "../support/folders.ts";
import { PLAIN } from "../support/models.ts";
import { runOracle, testWithLlamaCpp } from "../support/oracle.ts";
import { workspace } from "../support/training.ts";

const RULES = "Call the coin.\n```\n# No heading";
const SCRIPT = {
  task: "Win {twice}.",
  turns: [["First.", ["heads", "tails"]], ["", ["heads", "tails"]], ["Last.", [
    ..."abcdefghijklm",
  ]]],
  outcome: "Lost.",
} as const;

const env: Environment = {
  name: "coin",
  rules: RULES,
  *play() {
    for (const [observation, actions] of SCRIPT.turns) {
      yield { task: SCRIPT.task, observation, actions };
    }
    return { observation: SCRIPT.outcome, reward: 0, won: false };
  },
};

const QUESTION = { ...SCRIPT, turns: [["Which side?", []]] } as const;
const question: Environment = {
  ...env,
  freeText: "Ask a model",
  *play() {
    yield { task: SCRIPT.task, observation: QUESTION.turns[0][0], actions: [], lenient: true };
    return { observation: SCRIPT.outcome, reward: 0, won: false };
  },
};

type Chats = { messages: readonly Message[]; reply: string }[];

async function chatSpace() {
  const space = await workspace(),
    form = { family: "qwen3", steps: "qwen2", template: "thinking" } as const;
  const model = await writeChatFolder(space.file("chat"), { ...form, layout: "older" });
  const quick = {
    env,
    model,
    iterations: 0,
    groups: 1,
    replyTokens: 24,
    formatSteps: 0,
    evaluation: { instances: 2 },
  };
  return {
    ...space,
    run: (name: string, more?: TrainOptions) => space.train(name, { ...quick, ...more }),
  };
}

/** The chats that Rematch itself sends to a model that gives these replies. */
async function ownChats(env: Environment, config: Config, replies: readonly string[]) {
  const chats: Chats = [];
  const player = new RemotePlayer(
    {
      concurrency: 1,
      complete({ messages }) {
        const reply = replies[chats.length];
        chats.push({ messages, reply });
        return Promise.resolve({ text: reply, isCutOff: false, tokens: 1 });
      },
    },
    0,
    { ...config, rules: RULES, sampling: PLAIN },
  );
  const settings = { ...config, maxTurns: 64, text: "full" } as const;
  await playRollout(
    env,
    settings,
    { instance: 0, seat: "first", key: 0 },
    player,
    () => noOpponent,
  );
  await player.reflect();
  return chats;
}

testWithLlamaCpp("the model card's loop sends the messages that Rematch does", async () => {
  using space = await chatSpace();
  const replies = [
    "So <action>x</action>? No: <action> HEADS </action><remark>One.</remark>",
    "<think><action>tails</action>",
    "<action>tails</action> <remark> Two. </remark>",
    "<think>Hm.</think><action>b</action>",
    "<action>edge</action>",
  ];
  const cases = [];
  for (const memory of ["both", "history", "reflection", "none"] as const) {
    const { run, config } = await space.run(memory, { mode: "free", memory });
    cases.push({ config, folder: (await exportRun(run, `${run}-out`)).out, replies });
  }
  const asked = await space.run("question", { env: question });
  const { out } = await exportRun(asked.run, `${asked.run}-out`);
  cases.push({ config: asked.config, folder: out, replies, ...QUESTION });
  const { run, config } = await space.run("choose");
  const [adapter, merged, gguf] = await Array.fromAsync(
    [{}, { merge: true }, { gguf: true }],
    async (kind, n) => (await exportRun(run, `${run}-${n}`, { ...kind, backend: "cpu" })).out,
  );
  await using server = await serveGguf(join(gguf, "model.gguf"), ["-t", "1", "--seed", "1"]);
  cases.push({ config, folder: adapter }, { config, folder: merged }, {
    config,
    folder: gguf,
    url: server.url,
  });

  const verdicts = await runOracle(
    "model_card.py",
    cases.map((own) => ({ ...SCRIPT, ...own })),
  ) as {
    chats: Chats;
    played: string[];
  }[];
  for (const [index, { chats, played }] of verdicts.entries()) {
    const { config, folder } = cases[index], isQuestion = folder === out;
    const own = await ownChats(
      isQuestion ? question : env,
      config,
      chats.map(({ reply }) => reply),
    );
    assert.deepEqual(chats, own, folder);
    if (isQuestion) assert.deepEqual(played, ["HEADS", "tails", "edge"]);
    else if (config.mode === "choose") {
      assert.deepEqual([chats.length, played.length], [12, 9], folder);
    } else assert.deepEqual(played.slice(0, 3), ["heads", "tails", "b"]);
  }
});

Deno.test("an export keeps the run's end tokens, sampling and template", async () => {
  using space = await chatSpace();
  const { run } = await space.run("run");
  const own = await loadChatTokenizer(space.file("chat"), { thinking: false, endTokens: [] });
  const stated = readJsonFile(space.file("chat", "config.json")).eos_token_id;
  for (const merge of [false, true]) {
    const { out } = await exportRun(run, space.file(`${merge}`), { merge });
    const { eos_token_id, temperature } = readJsonFile(join(out, "generation_config.json"));
    assert.deepEqual([eos_token_id, temperature], [[own.ends[0], stated], 0.7]);
    const template = Deno.readTextFileSync(join(out, "chat_template.jinja"));
    assert.match(template, /^\{#.*#\}\{% set enable_thinking = false %\}\n/);
    const reread = (thinking: boolean) => loadChatTokenizer(out, { thinking, endTokens: [] });
    assert.deepEqual((await reread(false)).template, own.template);
    assert.ok(!(await reread(true)).template.segments.newReply.includes("</think>"));
  }
});

Deno.test("a card has the results of its weights and the prompts, and no local path", async () => {
  using space = await chatSpace();
  const { run } = await space.run("run", { mode: "free", memory: "reflection" });
  const cardOf = async (name: string) => {
    const { out, warnings } = await exportRun(run, space.file(name));
    return { card: Deno.readTextFileSync(join(out, "README.md")), warnings };
  };
  const { card, warnings } = await cardOf("whole");
  assert.match(card, /^\| 3 \| 0\.000 \(0\.000 to 0\.\d+\) \| 0\.000 \| 0\.000 \|/m);
  assert.ok(card.includes(`\`\`\`\`text\n[system]\n${RULES}\n\nOn each turn`), card);
  assert.match(card, /from attempt 1\?\n\n\[assistant\]\n<remark>\{reflection\}<\/remark>/);
  assert.deepEqual([card.includes(space.path), warnings], [false, []]);

  for (const file of ["rules.txt", "evaluation.json"]) Deno.removeSync(join(run, file));
  const older = await cardOf("older");
  assert.match(older.card, /holds no evaluation of these weights/);
  assert.match(older.warnings.join(), /did not record its environment's rules/);
});

Deno.test("an adapter and its card name the commit of a model from the hub", async () => {
  using space = await workspace();
  const commit = "1".repeat(40), repository = space.file("hub", "models--example--tiny");
  await writeChatModel(join(repository, "snapshots", commit));
  Deno.mkdirSync(join(repository, "refs"));
  Deno.writeTextFileSync(join(repository, "refs", "v1"), commit);
  const options = {
    cwd: space.path,
    env: { HF_HUB_CACHE: space.file("hub"), HF_HUB_OFFLINE: "1" },
  };
  const flags = ["--env=kuhn", "--model=example/tiny@v1", "--iterations=0", "--set=memory=none"];
  await succeeds(["train", ...flags, ...TINY, "--out=run"], options);
  await succeeds(["export", "run", "--out=out"], options);
  for (const folder of ["run/adapter", "out"]) {
    const { base_model_name_or_path, revision } = readJsonFile(
      space.file(folder, "adapter_config.json"),
    );
    assert.deepEqual([base_model_name_or_path, revision], ["example/tiny", commit]);
  }
  assert.match(
    Deno.readTextFileSync(space.file("out", "README.md")),
    /^base_model: example\/tiny$.*@1{40}/ms,
  );
});
