/** No password or token reaches a file, a message or a cluster's manifest. */

import assert from "node:assert/strict";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { inspect } from "node:util";
import { evaluate, train } from "../../mod.ts";
import { readRecord } from "../../report/record.ts";
import { planRun } from "../../trainers/config/resolve.ts";
import { RunFolder } from "../../trainers/run/folder.ts";
import { findEnvironment } from "../../trainers/workers/nats/lookup.ts";
import { createManifest } from "../../trainers/workers/nats/manifest.ts";
import { concealSecrets, expandVariables, redact } from "../../util/secrets.ts";
import { refuses, ROOT, succeeds, TINY, workspace as project } from "../cli/support.ts";
import { type Game, mockServer } from "../envs/openenv_mock.ts";
import { editJson, filesIn } from "../support/folders.ts";
import { base } from "../support/models.ts";
import { bandit } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

/** A one-move game that shows the key of its reset, as a careless server might. */
const echoing: Game = () => (type, data) => ({
  observation: { text: `go ${data.api_key ?? ""}`, legal_actions: ["a", "b"] },
  reward: Number(data.message === "a"),
  done: type === "step",
});

/** Serves an opponent that needs a token, and an environment of two files that needs a login. */
function serveModules() {
  const files: Record<string, string> = {
    "/rival.js?token=SEKRET_RIVAL": `export default () => "pass";`,
    "/game.ts": `import { won } from "./won.ts";
      export default { name: "game", rules: "go", *play() { return { observation: "over", reward: 1, won }; } };`,
    "/won.ts": "export const won: boolean = true;",
  };
  return Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, ({ url, headers }) => {
    const { pathname, search } = new URL(url), code = files[pathname + search];
    const isAllowed = search || headers.get("authorization") === `Basic ${btoa("me:SEKRET_PW")}`;
    return new Response(code, { status: code && isAllowed ? 200 : 404 });
  });
}

function assertNoSecret(folder: string, ...texts: string[]) {
  const leaks = filesIn(folder).filter((name) =>
    Deno.readTextFileSync(join(folder, name)).includes("SEKRET")
  );
  assert.deepEqual([...leaks, ...texts.filter((text) => text.includes("SEKRET"))], []);
}

Deno.test("secrets are swapped for variables that give them back, and nothing else is", () => {
  const secret = [
    "ws://me:SEKRET@host:80/ws?room=1&access_token=SEKRET%2F2#x",
    "https://SEKRET@host/a@1/mod.ts?key=SEKRET&X-Amz-Signature=SEKRET3",
    "ws://host/ws?token=Sekret",
    { password: "Sekret", reset: { token: "Sekret" } },
    "wss://me:SEK RET/SEKRET@host/ws",
    { db: "postgres://me:SEKRET@host/db", link: "https://me:SEKRET@x@host" },
    { a: [{ b: { apiKey: "SEKRET", HF_TOKEN: "SEKRET1", "client-secret": "SEKRET2" } }] },
    { headers: { Authorization: "Basic SEKRET" }, auth: { user: "SEKRET", pass: "SEKRET" } },
    { openaiKey: "SEKRET0123456789", other: "sk-SEKRET0123456789ab", password: 314159 },
  ];
  for (const value of secret) {
    const safe = concealSecrets(value, "owner");
    assert.doesNotMatch(JSON.stringify(safe), /SEK|Sekret|314159/);
    assert.deepEqual(concealSecrets(safe, "owner"), safe);
    assert.deepEqual(expandVariables(safe, "env"), value);
  }
  const plain = {
    ...{ maxTokens: 100_000, eosToken: "</s>", sortKey: "price", author: "Ann", passes: "two" },
    ...{ secret: 7, tokenizer: "gpt2", apiKey: "${MY_KEY}", rules: "Read http://a.org or ask a@b" },
    ...{ secretWords: ["apple", "pineapples"], token: "O", secrets: ["pear", "Plum"] },
    urls: [
      "https://esm.sh/game@1.2/mod.ts?v=2",
      "http://[::1]:80/a@1",
      "ws://me:${PW}@host:80/a@1",
    ],
  };
  assert.deepEqual(concealSecrets(plain, "owner"), plain);
  assert.equal(expandVariables("$${HOME} ${lower}", "env"), "${HOME} ${lower}");
  assert.equal(redact("at ws://u:new@h/ws?a=1&token=new"), "at ws://***@h/ws?a=1&token=***");
  assert.notEqual(
    ...["a", "b"].map((owner) => concealSecrets({ token: "the same" }, owner).token) as [
      string,
      string,
    ],
  );
});

Deno.test("a run on a server keeps its secrets, and later commands say what they need", async () => {
  await using server = mockServer(echoing);
  using here = await project();
  const url = `ws://me:SEKRET_PW@127.0.0.1:${server.port}/ws?token=SEKRET_URL`;
  const given = [`--env=${url}`, "--set=env.reset.api_key=SEKRET_OPT"];
  const sets = ["env.reset.size=3", "env.connections=2", "evaluation.instances=4", "attempts=1"];
  const flags = [...TINY, "--iterations=1", "--out=run", ...sets.map((set) => `--set=${set}`)];
  const trained = await succeeds(["train", ...flags, ...given], here);
  const names = Array.from(trained.stderr.matchAll(/REMATCH_SECRET_\w+/g), ([name]) => name);
  const values = ["me:SEKRET_PW", "SEKRET_URL", "SEKRET_OPT"];
  const env = Object.fromEntries(values.map((value, index) => [names[index], value]));

  const evalRun = ["eval", "run", "--backend=cpu", "--instances=4", "--json"];
  const needs = `${names[0]} \\(for env.name\\).*${names[2]} \\(for env.reset.api_key\\)`;
  const [, ...outputs] = await Promise.all([
    refuses(evalRun, new RegExp(needs), here),
    succeeds(evalRun, { cwd: here.cwd, env }),
    succeeds([...evalRun, ...given], here),
  ]);
  for (const { stdout } of outputs) assert.deepEqual(JSON.parse(stdout).warnings, []);
  const resets = server.requests.filter(({ type }) => type === "reset");
  assert.ok(resets.every(({ data }) => data.api_key === "SEKRET_OPT" && data.size === 3));
  assert.ok(filesIn(here.cwd).includes("run/report.html"));
  assertNoSecret(
    here.cwd,
    ...[trained, ...outputs].flatMap(({ stdout, stderr }) => [stdout, stderr]),
  );
});

Deno.test("an opponent's URL and an environment's errors give no secret away", async () => {
  using space = await workspace();
  await using modules = serveModules();
  const origin = `http://127.0.0.1:${modules.addr.port}`, shown: unknown[] = [];
  const opponents = { [`${origin}/rival.js?token=SEKRET_RIVAL`]: 1 };
  const onProgress = (progress: unknown) => shown.push(progress);
  shown.push(
    await space.train("run", { env: "kuhn", opponents, league: { every: 1 }, onProgress }),
  );
  shown.push(
    await evaluate(space.file("run"), { backend: "cpu", instances: 4, opponent: opponents }),
  );

  const rude = `export default ({ token }) => ({
    name: "rude", rules: "rules", *play() { throw new Error("bad token " + token); },
  });`;
  await using server = mockServer(() => () => '{"type":"error","data":{"message":"no"}}');
  Deno.writeTextFileSync(space.file("rude.js"), rude);
  const failing = [
    `${origin}/missing.js?token=SEKRET_GONE`,
    { name: space.file("rude.js"), token: "SEKRET_RUDE" },
    { name: server.url, reset: { pad: "x".repeat(260), password: `SEKRET${"y".repeat(99)}` } },
    "ws://me:SEKRET#BAD@",
    "wz://me:SEKRET_TYPO@host",
  ];
  for (const env of failing) {
    await assert.rejects(space.train("bad", { env }), (error) => !!shown.push(error));
  }
  assertNoSecret(space.path, ...shown.map((value) => inspect(value, { depth: null })));
});

Deno.test("Deno neither prints nor locks a module's URL that has a login", async () => {
  await using modules = serveModules();
  const url = `http://me:SEKRET_PW@127.0.0.1:${modules.addr.port}/game.ts`;
  using here = await project({ "deno.json": "{}" });
  const script = `import { loadEnvironment } from "${new URL(
    "../../envs/registry.ts",
    import.meta.url,
  )}";
    console.log(\`\${(await loadEnvironment({ name: Deno.args[0] })).play().next().value.won}\`);`;
  Deno.writeTextFileSync(here.path("main.js"), script);
  const args = ["run", "-A", "main.js", url];
  const { stdout, stderr } = await new Deno.Command(Deno.execPath(), { args, cwd: here.cwd })
    .output();
  const [printed, logged] = [stdout, stderr].map((bytes) => new TextDecoder().decode(bytes));
  assert.equal(printed, "true\n", logged);
  assertNoSecret(here.cwd, logged);
});

Deno.test("a run of format 1 with a secret in clear opens, shows none, and loses it on resuming", async () => {
  const game = `import { kuhn } from "${new URL("../../envs/kuhn/mod.ts", import.meta.url)}";
    export default ({ token }) => token.length === 10 && kuhn;`;
  using here = await project({ "game.js": game });
  cpSync(join(ROOT, "tests/fixtures/format-1"), here.path("run"), { recursive: true });
  editJson(here.path("run/config.json"), {
    env: { name: `file://${here.path("game.js")}`, token: "SEKRET_OLD" },
  });
  const { config } = await new RunFolder(here.path("run")).readConfig();
  assert.match(`${config.env.token}`, /^\$\{REMATCH_SECRET_TOKEN_\w+\}$/);
  await train({ out: here.path("run"), resume: true });
  assertNoSecret(here.cwd);
});

Deno.test("what a report reads of a format 1 run has no secret of an opponent's URL", async () => {
  using here = await project();
  cpSync(join(ROOT, "tests/fixtures/format-1"), here.cwd, { recursive: true });
  const url = "https://me:SEKRET_PW@example.org/rival.ts?token=SEKRET_URL";
  for (const name of filesIn(here.cwd).filter((name) => /\.(jsonl?|txt)$/.test(name))) {
    Deno.writeTextFileSync(here.path(name), here.read(name).replaceAll("aggressive", url));
  }
  const record = await readRecord(here.cwd), { opponents } = record.evaluation!;
  assert.doesNotMatch(JSON.stringify(record), /SEKRET/);
  assert.deepEqual(Object.keys(opponents).sort(), Object.keys(record.config.opponents).sort());
});

Deno.test("a manifest names variables in place of secrets, and a worker reads only ours", async () => {
  await using server = mockServer(echoing);
  using restore = new DisposableStack();
  const setVariable = (name: string) => {
    Deno.env.set(name, "SEKRET_NAMED");
    restore.defer(() => Deno.env.delete(name));
  };
  setVariable("GAME_KEY");
  const reset = { api_key: "${GAME_KEY}", password: "SEKRET_CLEAR" };
  const plan = await planRun({ env: { name: `${server.url}?token=SEKRET_URL`, reset } });
  const manifest = await createManifest({ ...plan, folder: new RunFolder(".") }, base, [], []);
  await plan.env.close!();
  assert.doesNotMatch(JSON.stringify(manifest), /SEKRET/);

  const find = (config = manifest.config) =>
    findEnvironment(
      { ...manifest, config },
      { backend: "cpu", envs: [server.url], opponents: [] },
      "terse",
    );
  await assert.rejects(find(), /REMATCH_SECRET_GAME_KEY \(for env\.reset\.api_key\)/);
  await assert.rejects(
    find({ ...manifest.config, env: { name: bandit.name, reset } }),
    /reads only/,
  );
  setVariable("REMATCH_SECRET_GAME_KEY");
  await (await find()).close!();
  assert.equal(server.requests.at(-2)!.data.api_key, "SEKRET_NAMED");
});

Deno.test("a secret in clear does not take over a variable that holds another", () => {
  using restore = new DisposableStack();
  const { apiKey } = concealSecrets({ apiKey: "SEKRET_A" }, "a server"),
    next = `${apiKey.slice(2, -1)}_2`;
  Deno.env.set(next, "SEKRET_B");
  restore.defer(() => Deno.env.delete(next));
  concealSecrets({ apiKey: "SEKRET_C" }, "a server");
  assert.equal(expandVariables(`\${${next}}`, "env"), "SEKRET_B");
});
