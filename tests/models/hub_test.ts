import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { join } from "node:path";
import { fetchModel } from "../../models/hf/hub.ts";
import { serveFiles } from "../support/file_server.ts";
import { assertRefused, filesIn, temporaryFolder } from "../support/folders.ts";
import { runOracle, testWithOracle } from "../support/oracle.ts";

const SMALL = { "config.json": "{}", "tokenizer.json": "[1]", "chat_template.jinja": "{{ x }}" };
const SINGLE = { ...SMALL, "model.safetensors": "weights", "README.md": "not needed" };
const indexOf = (weight_map: object) => ({
  "model.safetensors.index.json": JSON.stringify({ weight_map }),
});

/** A hub with one model, whose weights are on a second host, and an empty cache that points at it. */
function hub(files: Record<string, string>) {
  const stack = new AsyncDisposableStack(), home = stack.use(temporaryFolder());
  const state = { commit: "a".repeat(40), status: 0, code: "", tamper: "" };
  const store = stack.use(serveFiles((path) => ({ body: files[path.slice(1)] + state.tamper })));
  const server = stack.use(serveFiles((path) => {
    const refuse = (status: number, code: string) =>
      new Response(null, { status, headers: { "x-error-code": code } });
    if (state.status) return refuse(state.status, state.code);
    const name = /^\/org\/model\/resolve\/[^/]+\/(.+)/.exec(path)![1], body = files[name];
    if (body === undefined) return refuse(404, "EntryNotFound");
    const headers = { "x-repo-commit": state.commit };
    if (!name.endsWith(".safetensors")) {
      const blob = createHash("sha1").update(`blob ${body.length}\0${body}`).digest("hex");
      return { body, headers: { ...headers, etag: `W/"${blob}"` } };
    }
    const etag = `"${createHash("sha256").update(body).digest("hex")}"`;
    const location = `${store.origin}/${name}`;
    return new Response(null, {
      status: 302,
      headers: { ...headers, "x-linked-etag": etag, location },
    });
  }));
  const setEnv = (name: string, value: string | undefined) => {
    const set = (text?: string) =>
      text === undefined ? Deno.env.delete(name) : Deno.env.set(name, text);
    stack.adopt(Deno.env.get(name), set);
    set(value);
  };
  for (const name of Object.keys(Deno.env.toObject())) {
    if (/^(HF|HUGGINGFACE|TRANSFORMERS)_/.test(name)) setEnv(name, undefined);
  }
  setEnv("HF_HOME", home.path);
  setEnv("HF_ENDPOINT", server.origin);
  return { home, state, server, store, setEnv, [Symbol.asyncDispose]: () => stack.disposeAsync() };
}

function contentsOf(folder: string) {
  return Object.fromEntries(
    filesIn(folder).map((name) => [name, Deno.readTextFileSync(join(folder, name))]),
  );
}

Deno.test("a model is fetched once, and the token reaches only the hub", async () => {
  await using site = hub(SINGLE);
  await Deno.writeTextFile(site.home.file("token"), "hf_saved\r\n");
  const [{ folder, revision }] = await Promise.all([
    fetchModel("org/model"),
    fetchModel("org/model"),
  ]);
  assert.equal(revision, site.state.commit);
  assert.equal(folder, site.home.file("hub", "models--org--model", "snapshots", revision));
  assert.deepEqual(contentsOf(folder), { ...SMALL, "model.safetensors": "weights" });
  const tokens = ({ requests }: typeof site.server) =>
    requests.map(({ headers }) => headers.get("authorization"));
  assert.deepEqual(new Set(tokens(site.server)), new Set(["Bearer hf_saved"]));
  assert.deepEqual(tokens(site.store), [null]);

  site.server.requests.length = 0;
  await fetchModel("org/model", { revision });
  assert.deepEqual(site.server.requests, []);
  site.setEnv("HF_TOKEN", "hf_one\nhf_two");
  await assertRefused(fetchModel("org/model"), /^HF_TOKEN holds more than a token$/);
});

Deno.test("shards are fetched only after the check, and only by plain names", async () => {
  const shards = { "a.safetensors": "1", "b.safetensors": "2" };
  const index = indexOf({ x: "a.safetensors", y: "b.safetensors", z: "a.safetensors" });
  await using site = hub({ ...SMALL, ...index, ...shards });
  const check = (folder: string) => assert.fail(filesIn(folder).join());
  await assert.rejects(fetchModel("org/model", { check }), /jinja,config.json,tokenizer.json$/);
  assert.deepEqual(contentsOf((await fetchModel("org/model", { weights: false })).folder), SMALL);
  assert.deepEqual(site.store.requests, []);
  const { folder } = await fetchModel("org/model");
  assert.deepEqual(contentsOf(folder), { ...SMALL, ...index, ...shards });

  await using _other = hub({ ...SMALL, ...indexOf({ x: "../a.safetensors" }) });
  await assertRefused(fetchModel("org/model"), /weight_map.x: expected the name of a safetensors/);
});

Deno.test("the cache serves offline, when the hub is down, and after a failed update", async () => {
  const files = { ...SINGLE };
  await using site = hub(files);
  const first = await fetchModel("org/model");
  files["model.safetensors"] = "newer";
  Object.assign(site.state, { commit: "b".repeat(40), tamper: "!" });
  await assertRefused(fetchModel("org/model"), /model.safetensors does not match its checksum/);
  site.state.status = 503;
  assert.deepEqual(await fetchModel("org/model"), first);

  site.setEnv("HF_HUB_OFFLINE", "1");
  site.server.requests.length = 0;
  assert.deepEqual(await fetchModel("org/model"), first);
  await assertRefused(fetchModel("org/other"), /needs config.json.*HF_HUB_OFFLINE is set/);
  assert.deepEqual(site.server.requests, []);
});

Deno.test("a model that cannot be had is refused with the reason", async () => {
  await using site = hub({ ...SMALL, "pytorch_model.bin": "pickle" });
  await assertRefused(fetchModel("org/model"), /only weights in the safetensors format/);
  await assertRefused(fetchModel("../model"), /not a Hugging Face id/);
  await assertRefused(fetchModel("org/model", { revision: "../x" }), /not a branch/);
  site.setEnv("HF_HUB_CACHE", site.home.file("empty"));
  const cases: [number, string, RegExp][] = [
    [401, "GatedRepo", /gated: accept its terms at http.*\/org\/model, and set HF_TOKEN/],
    [401, "RepoNotFound", /no model at .*check the name/],
    [404, "RevisionNotFound", /no revision "main"/],
  ];
  for (const [status, code, cause] of cases) {
    Object.assign(site.state, { status, code });
    await assertRefused(fetchModel("org/model"), cause);
  }
});

testWithOracle("huggingface_hub finds our download offline", async () => {
  await using site = hub(SINGLE);
  const { revision } = await fetchModel("org/model");
  site.setEnv("HF_HUB_OFFLINE", "1");
  assert.deepEqual(
    await runOracle("hub_cache.py", { id: "org/model", file: "model.safetensors" }),
    {
      text: "weights",
      refs: { main: revision },
      faults: [],
    },
  );
});
