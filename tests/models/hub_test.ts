import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { join } from "node:path";
import { fetchModel } from "../../models/hf/hub.ts";
import { openBaseModel } from "../../trainers/run/base_model.ts";
import { writeChatModel } from "../support/chat.ts";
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
  const state = {
    commit: "a".repeat(40),
    status: 0,
    code: "",
    tamper: "",
    isPrivate: false,
    limits: 0,
  };
  const store = stack.use(serveFiles((path) => ({ body: files[path.slice(1)] + state.tamper })));
  const server = stack.use(serveFiles((path, request) => {
    const refuse = (status: number, code: string) =>
      new Response(null, { status, headers: { "x-error-code": code } });
    if (state.status) return refuse(state.status, state.code);
    if (state.limits-- > 0) {
      return new Response(null, { status: 429, headers: { "retry-after": "1" } });
    }
    const token = request.headers.get("authorization");
    if (token === "Bearer hf_expired") return refuse(401, "");
    if (state.isPrivate && !token) return refuse(401, "RepoNotFound");
    const name = /^\/org\/model\/resolve\/[^/]+\/(.+)/.exec(path)![1], body = files[name];
    if (body === undefined) return refuse(404, "EntryNotFound");
    const headers = { "x-repo-commit": state.commit };
    if (!name.endsWith(".safetensors")) {
      const blob = createHash("sha1").update(`blob ${Buffer.byteLength(body)}\0${body}`).digest(
        "hex",
      );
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
  await assertRefused(
    fetchModel("org/model"),
    /weight_map.x: .* is not a .safetensors file in this folder/,
  );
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

Deno.test("a rate limit is announced and waited out", async () => {
  await using site = hub(SINGLE);
  site.state.limits = 1;
  const warnings: string[] = [];
  const { folder } = await fetchModel("org/model", { onWarning: (text) => warnings.push(text) });
  assert.equal(contentsOf(folder)["model.safetensors"], "weights");
  assert.match(warnings.join("\n"), /^.*too many requests. Trying again in 1 s$/);
});

Deno.test("with an expired token a public model downloads, and a private one names the token", async () => {
  await using site = hub(SINGLE);
  site.setEnv("HF_TOKEN", "hf_expired");
  site.state.isPrivate = true;
  await assertRefused(
    fetchModel("org/model"),
    /^(?!.*hf_expired).*token in HF_TOKEN, which may have expired/,
  );
  site.setEnv("HF_TOKEN", undefined);
  Deno.writeTextFileSync(site.home.file("token"), "hf_expired");
  await assertRefused(fetchModel("org/model"), /token in .*token, which may have expired/);

  site.state.isPrivate = false;
  const warnings: string[] = [];
  const { folder } = await fetchModel("org/model", { onWarning: (text) => warnings.push(text) });
  assert.equal(contentsOf(folder)["model.safetensors"], "weights");
  assert.match(warnings.join("\n"), /^the hub refused the token .* Going on without it$/);
});

Deno.test("a cache that cannot be written serves what it has, and says what it lacks", async () => {
  const files = { ...SINGLE };
  await using site = hub(files);
  const first = await fetchModel("org/model");
  // Python's `snapshot_download` does not record which files a model lacks.
  Deno.removeSync(site.home.file("hub", "models--org--model", ".no_exist"), { recursive: true });
  // File permissions would not stop the root user.
  using restore = new DisposableStack();
  restore.adopt(Deno.mkdir, (saved) => Deno.mkdir = saved);
  Deno.mkdir = () => Promise.reject(new Error("Read-only file system (os error 30): mkdir"));

  const warnings: string[] = [], onWarning = (text: string) => warnings.push(text);
  assert.deepEqual([await fetchModel("org/model", { onWarning }), warnings.length], [first, 0]);
  files["model.safetensors"] = "newer";
  site.state.commit = "b".repeat(40);
  assert.deepEqual(await fetchModel("org/model", { onWarning }), first);
  assert.match(
    warnings.join(),
    /Read-only file system. Using org.model as it is in the cache, at a{40}/,
  );
  await assertRefused(
    fetchModel("org/model", { revision: site.state.commit }),
    /Read-only file system. Set HF_HUB_CACHE/,
  );
});

Deno.test("a model whose tokenizer or template cannot be used is refused before its weights", async () => {
  using folder = temporaryFolder();
  const { "tokenizer_config.json": settings, ...files } = contentsOf(
    await writeChatModel(folder.path),
  );
  const small = JSON.stringify({ ...JSON.parse(files["config.json"]), vocab_size: 274 });
  const cases: [Record<string, string>, RegExp][] = [
    [{}, /^org.model has no chat template/],
    [{ "tokenizer_config.json": "{}" }, /^org.model has no chat template/],
    [{ "chat_template.jinja": "{% if %}" }, /^org.model: cannot use the chat template/],
    [{ "tokenizer_config.json": settings, "config.json": small }, /tokenizer has 276 tokens/],
  ];
  for (const [changes, cause] of cases) {
    await using site = hub({ ...files, ...changes });
    await assertRefused(openBaseModel("org/model", { thinking: false }), cause);
    assert.deepEqual(site.store.requests, []);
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
