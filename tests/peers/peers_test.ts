import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { type Peer, race, ratioOf } from "../../bench/peers/race.ts";
import { describe, describePeaks, ratiosOf } from "../../bench/peers/report.ts";
import type { Tensors } from "../../models/parameters.ts";
import { HEADED, writeChatModel } from "../support/chat.ts";
import { temporaryFolder } from "../support/folders.ts";
import { testWithOracle } from "../support/oracle.ts";

const PACE = { rounds: 3, patience: 60 };

/** Sides that note each call. A peer's settings are its seconds and its loss. */
function sides() {
  const calls: string[] = [], times = [1, 9, 2];
  const ours = (isTrial: boolean) => {
    const work = isTrial ? "trial" : "all", whole = isTrial ? 0 : times.shift()!;
    calls.push(`ours ${work}`);
    const seconds = { whole, update: whole / 2 };
    return Promise.resolve({ seconds, values: { loss: 2 }, tokens: 100, work });
  };
  const peer = (settings: Record<string, [number, number]>): Peer => ({
    settings: Object.keys(settings),
    run(setting, work) {
      const [whole, loss] = settings[setting];
      calls.push(`${setting} ${work}`);
      return Promise.resolve({ seconds: { whole, update: 3 }, values: { loss }, tokens: 600 });
    },
  });
  return { calls, ours, peer };
}

Deno.test("sides run in turn, the peer at its fastest setting, and medians give the ratio", async () => {
  const { calls, ours, peer } = sides();
  const [result] = await race(ours, [peer({ f32: [20, 2], bf16: [8, 2.1] })], PACE);
  const turns = ["ours all", "bf16 all"];
  assert.deepEqual(calls.filter((call) => call.endsWith("all")), [...turns, ...turns, ...turns]);
  assert.equal(ratioOf(result), 4);

  const text = describe({ ...result, name: "mage", work: "", target: 5 });
  assert.match(text, /mage: 4.00×, MISSES 5×/);
  assert.match(text, /whole: Rematch 2.00 s \(1.00 to 9.00, 3 runs\), peer 8.00 s/);
  assert.match(text, /6.00× from the token tree .* 0.500× from speed per token/);
});

Deno.test("a slow side stops early, and a name's lowest ratio counts", async () => {
  const { ours, peer } = sides();
  const races = await race(ours, [peer({ f32: [100, 2] }), peer({ f32: [6, 2] })], PACE);
  assert.deepEqual(races.map(({ ours, peer }) => [ours.length, peer.length]), [[3, 1], [3, 3]]);
  const results = races.map((race) => ({ ...race, name: "decode", work: "", target: 1 }));
  assert.deepEqual(ratiosOf(results), { decode: 3 });
});

Deno.test("only a run with bf16 products has bf16's tolerance against an f32 peer", async () => {
  const raceWith = (isBf16: boolean) => {
    const { ours, peer } = sides();
    const rounded = async (isTrial: boolean) => (
      { ...await ours(isTrial), ...!isTrial && { values: { loss: 2.01 }, isBf16 } }
    );
    return race(rounded, [peer({ f32: [9, 2] })], PACE);
  };
  assert.equal((await raceWith(true))[0].peer.length, 3);
  await assert.rejects(raceWith(false), /a loss of/);
});

Deno.test("a peer with another loss is not timed, even if that setting is its slowest", async () => {
  for (const [f32, bf16] of [[2.01, 2], [2, 2.5], [NaN, 2]]) {
    const { calls, ours, peer } = sides();
    await assert.rejects(race(ours, [peer({ f32: [9, f32], bf16: [1, bf16] })], PACE), /a loss of/);
    assert.ok(!calls.includes("ours all"));
  }
});

Deno.test("the f32 peak is never below a rate that either side reached", async () => {
  const peaks = { f32: 155e9, bf16: 60e9 };
  // Rematch's fastest run takes 1 s.
  for (const [seconds, flops, f32] of [[0.5, 128e9, 256], [4, 160e9, 160], [4, 100e9, 155]]) {
    const { ours, peer } = sides();
    const [result] = await race(ours, [peer({ f32: [seconds, 2] })], PACE);
    const text = describePeaks(peaks, { ...result, name: "", work: "", target: 1, flops });
    assert.ok(text.endsWith(`: ${f32} in f32, 60 in bf16`), text);
  }
  assert.match(describePeaks(peaks), /155 in f32, 60 in bf16$/);
});

async function benchPeers(...args: string[]) {
  const main = fileURLToPath(import.meta.resolve("../../bench/peers/main.ts"));
  const { code, stdout, stderr } = await new Deno.Command(Deno.execPath(), {
    args: ["run", "-A", main, ...args],
    env: { TORCH_COMPILE_DISABLE: "1" },
  }).output();
  const decoder = new TextDecoder();
  return { code, out: decoder.decode(stdout), errors: decoder.decode(stderr) };
}

Deno.test("bench:peers refuses an unknown name and a bad number", async () => {
  for (
    const [args, cause] of [[["mage"], /named "mage"/], [["--rounds", "0"], /--rounds/]] as const
  ) {
    const { code, errors } = await benchPeers(...args);
    assert.equal(code, 2);
    assert.match(errors, cause);
  }
});

/** Has a model write only the letters d to z. Like a real model's text, they encode as they were sampled. */
function favourLetters(tensors: Tensors) {
  const { data, shape: [tokens, width] } = tensors.get("model.embed_tokens.weight")!;
  for (let token = 0; token < tokens; token++) {
    data[token * width] = 1;
    if (token >= 100 && token <= 122) tensors.get("lm_head.weight")!.data[token * width] = 3;
  }
}

testWithOracle("both PyTorch trainers compute the loss of Rematch's iteration", async () => {
  using folder = temporaryFolder();
  const names = ["mage-rows", "mage-merged"],
    model = await writeChatModel(folder.file("model"), HEADED, "f32", favourLetters);
  const options = ["--json", "--rounds", "1", "--threads", "1", "--model", model];
  const { code, out, errors } = await benchPeers(...names, ...options);
  assert.equal(code, 0, errors);
  const { ratios } = JSON.parse(out);
  for (const name of names) assert.ok(ratios[name] > 0, name);
  const [rows, merged] = Array.from(errors.matchAll(/tokens, not (\d+)/g), ([, count]) => +count);
  assert.ok(rows > 4 * merged, `the peers computed ${rows} and ${merged} tokens`);
});
