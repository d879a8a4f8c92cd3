import assert from "node:assert/strict";
import { sokoban } from "../../envs/sokoban/mod.ts";
import { TokenTree } from "../../models/tree.ts";
import { resolveConfig } from "../../trainers/config/defaults.ts";
import type { Settings } from "../../trainers/config/schema.ts";
import type { Progress } from "../../trainers/progress.ts";
import { createTranscript } from "../../trainers/rollout/create_player.ts";
import { openBaseModel } from "../../trainers/run/base_model.ts";
import { openDemonstrations } from "../../trainers/supervised/demonstrations.ts";
import { teach } from "../../trainers/supervised/imitation.ts";
import { writeChatModel } from "../support/chat.ts";
import { assertRefused, temporaryFolder } from "../support/folders.ts";
import { base as tiny, tokensTo } from "../support/models.ts";
import { bandit, MISS, PICK } from "../support/toys.ts";

async function read(text: string) {
  using folder = temporaryFolder();
  Deno.writeTextFileSync(folder.file("level.txt"), "######\n#@ $.#\n######\n");
  Deno.writeTextFileSync(folder.file("play.jsonl"), text);
  const env = await sokoban({ data: folder.file("level.txt") });
  const draw = await openDemonstrations(folder.file("play.jsonl"), {
    env,
    config: resolveConfig(env, {}),
  });
  return await draw(0);
}

Deno.test("demonstrations read the same however they are saved", async () => {
  const turn = { observation: "hall", actions: ["go north", "wait"], action: "go north" };
  const forms = [
    [{ instance: 0, actions: ["right", "right"] }, { instance: 0, actions: ["Right", " right "] }],
    [{ turns: [turn] }, { task: null, turns: [{ ...turn, action: "Go  North" }] }],
  ];
  for (const [clean, typed] of forms) {
    const line = JSON.stringify(clean), expected = await read(line);
    assert.match(expected.actions.join(), /^(right,right|go north)$/);
    const variants = [
      `\ufeff// exported\r\n\r\n${line}\r\n`,
      JSON.stringify([clean], null, 2),
      JSON.stringify(typed),
    ];
    for (const text of variants) assert.deepEqual(await read(text), expected, text);
  }
});

Deno.test("a bad demonstration is refused with its place and the cause", async () => {
  const cases = [
    ['\n{"instance": 0, "actions": ["jump"]}', /line 2: action 1, "jump", is not one of up/],
    ['[{"instance": 0, "actions": ["right", "right", "up"]}]', /record 1: the attempt ends after/],
    ['{"instance": 2147483648, "actions": ["up"]}', /held out for evaluation/],
    ['{"messages": []}', /line 1: messages and conversations list no legal actions.*as turns/],
    ['{"prompt": "Go."}', /line 1 needs messages, conversations, turns, or instance/],
    [
      '{"turns": [{"observation": "", "actions": ["up"], "action": "up"}]}',
      /1 of 1 .* teach nothing/,
    ],
    ["# nothing\n", /holds no demonstration/],
  ] as const;
  for (const [text, cause] of cases) await assertRefused(read(text), cause);
});

/** What a chat model is taught by a file of these records, the last context of that, and the warnings. */
async function lesson(records: object[], settings: Settings = { mode: "free" }, env = bandit) {
  using folder = temporaryFolder();
  const path = folder.file("chats.jsonl"), warnings: string[] = [];
  Deno.writeTextFileSync(path, records.map((record) => JSON.stringify(record)).join("\n"));
  const base = await openBaseModel(await writeChatModel(folder.file("chat")), { thinking: false });
  const config = resolveConfig(env, settings, true), tree = new TokenTree();
  const onProgress = (progress: Progress) =>
    progress.phase === "warning" && warnings.push(progress.message);
  const draw = await openDemonstrations(path, { env, config, base, onProgress });
  const transcript = createTranscript(env, { ...base, decoder: base }, tree, config);
  const decisions = teach(transcript, env, await draw(0), config);
  return {
    taught: base.tokenizer.decode(decisions.map(({ token }) => token)),
    context: base.tokenizer.decode(tokensTo(tree, decisions.at(-1)!.node)),
    warnings,
  };
}

const chat = (...texts: string[]) => (
  { messages: texts.map((content, n) => ({ role: n % 2 ? "assistant" : "user", content })) }
);

Deno.test("messages and ShareGPT teach the same replies, in the mode's own wording", async () => {
  const { messages } = chat("Ready?", "OK.", "Go.", "Thought: a.\nAction: a", "No.", "b", "Won.");
  const system = { role: "system", content: [{ type: "text", text: "rules\n\nThe task." }] };
  const asMessages = {
    messages: [system, ...messages.map((m, n) => n === 1 ? { ...m, weight: 0 } : m)],
  };
  const conversations = messages.map(({ content }, n) => (
    { from: n % 2 ? "GPT" : "human", value: content, loss: n % 2 ? n > 1 : null }
  ));
  const asShareGpt = {
    id: 7,
    conversations: [{ from: "system", value: "The task." }, ...conversations],
  };
  const free = await lesson([asMessages]);
  assert.deepEqual(await lesson([asShareGpt]), free);
  assert.equal(free.taught, "Thought: a.\n<action>a</action><|close|><action>b</action><|close|>");
  assert.match(
    free.context,
    /^<\|open\|>system\nrules\n\nOn each[^\n]*\n\nThe task\.<.*OK\..*\n<action>a</s,
  );
  assert.equal((await lesson([asShareGpt], {})).taught, "a<|close|>b<|close|>");

  await assertRefused(
    lesson([chat("Go.", "Well,\nperhaps.")]),
    /line 1: message 2 names no action/,
  );
  await assertRefused(lesson([{ messages: [{ role: "bot", content: "" }] }]), /messages.0.role/);
});

Deno.test("a demonstration that is cut short or teaches nothing is reported", async () => {
  const good = chat("Go.", "b"), tight = { mode: "free", replyTokens: 7 } as const;
  await assertRefused(lesson([good], tight), /line 1: .* takes 8 tokens.* raise replyTokens/);
  await assertRefused(lesson([{ instance: 0, actions: ["b"] }], tight), /raise replyTokens/);
  await assertRefused(lesson([chat("Go.")]), /1 of 1 demonstrations teach nothing/);

  const endless = {
    ...bandit,
    *play() {
      for (;;) yield { observation: "pick", actions: ["a", "b"] };
    },
  };
  const records = [
    good,
    chat("Go."),
    { instance: 0, actions: ["b"] },
    chat("Go on. ".repeat(99), "b"),
  ];
  const { warnings } = await lesson(records, { mode: "free", contextTokens: 600 }, endless);
  assert.match(
    warnings.join("\n"),
    /^1 of 4 .* teach nothing.* line 2\n.* before their attempt is over.* line 3\n.* contextTokens.* line 4$/,
  );
});

Deno.test("a demonstration's action may be a number, or any text where the turn takes that", async () => {
  const asking = (offer: object) => ({
    ...bandit,
    *play() {
      yield { observation: "Say.", actions: [], ...offer };
      return MISS;
    },
  });
  const records = [{ instance: 0, actions: ["7"] }];
  const { taught } = await lesson(records, { mode: "free" }, asking({ lenient: true }));
  assert.equal(taught, "<action>7</action><|close|>");

  using folder = temporaryFolder();
  const path = folder.file("numbers.jsonl"), env = asking({ numbers: [{ min: 0, max: 9 }] });
  Deno.writeTextFileSync(path, JSON.stringify(records[0]));
  const draw = await openDemonstrations(path, { env, config: resolveConfig(env, {}) });
  assert.deepEqual((await draw(0)).actions, ["7"]);
});

Deno.test("every demonstrated attempt is taught after the ones before it, but for a move that loses", async () => {
  const env = {
    ...bandit,
    *play() {
      yield PICK;
      return (yield PICK) === "b" ? { observation: "win", reward: 1, won: true } : MISS;
    },
    demonstrate: () => [["c", "a"], ["a"], ["c", "b"]],
  };
  const taught = async (memory: string) => {
    const config = resolveConfig(env, { memory }), tree = new TokenTree();
    const shown = await (await openDemonstrations("environment", { env, config }))(0);
    const transcript = createTranscript(env, { ...tiny, decoder: tiny }, tree, config);
    const decisions = teach(transcript, env, shown, config);
    const context = tiny.tokenizer.decode(tokensTo(tree, decisions.at(-1)!.node));
    return [
      tiny.tokenizer.decode(decisions.map(({ token }) => token)),
      context.split("<attempt>").length - 1,
    ];
  };
  assert.deepEqual(await taught("history"), ["c a c b", 3]);
  assert.deepEqual(await taught("none"), ["c", 1]);

  const tooLong = { ...env, demonstrate: () => [["c", "a"], ["c", "b", "a"]] };
  await assertRefused(
    openDemonstrations("environment", { env: tooLong, config: resolveConfig(env, {}) }),
    /attempt 2: the attempt ends after action 2 of 3/,
  );
});
