/** The repository as a package: importable from a URL, documented and layered. */

import assert from "node:assert/strict";
import { delimiter, dirname, join, posix } from "node:path";
import { fileURLToPath } from "node:url";
import { TINY } from "../cli/support.ts";
import { testOnBackends } from "../support/backends.ts";
import { filesIn, readJsonFile, temporaryFolder } from "../support/folders.ts";
import { REPOSITORY, runDeno } from "../support/scripts.ts";

const CONTENT_TYPES: Record<string, string> = {
  ".ts": "application/typescript",
  ".js": "text/javascript",
  ".wasm": "application/wasm",
};

function serveRepository() {
  return Deno.serve({ hostname: "127.0.0.1", port: 0, onListen() {} }, async ({ url }) => {
    const { pathname } = new URL(url);
    const headers = { "content-type": CONTENT_TYPES[posix.extname(pathname)] ?? "text/plain" };
    return new Response(await Deno.readFile(new URL(`.${pathname}`, REPOSITORY)), { headers });
  });
}

testOnBackends(
  "a script with no config file imports mod.ts from a URL and trains",
  async ({ name }) => {
    await using server = serveRepository();
    using folder = temporaryFolder();
    const origin = `http://127.0.0.1:${server.addr.port}`;
    const script = `import { train } from "${origin}/mod.ts";
    const { evaluation } = await train({
      env: "${origin}/examples/hidden_goal.ts",
      backend: "${name}", threads: 2,
      out: "run",
      iterations: 2, groups: 2, update: { minibatches: 1 }, reflection: { maxTokens: 2 },
      builtin: { width: 16, layers: 1, heads: 2, kvHeads: 1, tokens: 1000 },
      evaluation: { instances: 8 },
    });
    console.log(evaluation.env);`;
    await Deno.writeTextFile(folder.file("main.ts"), script);

    // An earlier server may have had this port, and left its files in Deno's cache.
    const printed = await runDeno(["run", "-A", `--reload=${origin}/`, "main.ts"], folder.path);
    assert.equal(printed, "hidden_goal\n");
    assert.equal(readJsonFile(folder.file("run", "device.json")).backend, name);
    assert.ok(filesIn(folder.path).includes("run/adapter/adapter_model.safetensors"));
  },
);

Deno.test("the command line, installed by URL, works in another folder and knows its name", async () => {
  await using server = serveRepository();
  using folder = temporaryFolder();
  const origin = `http://127.0.0.1:${server.addr.port}`, root = folder.file("tools");
  const flags = ["--global", "-A", "--name=rematch", `--root=${root}`, `--reload=${origin}/`];
  await runDeno(["install", ...flags, `${origin}/cli/main.ts`], folder.path);
  const PATH = [join(root, "bin"), dirname(Deno.execPath()), Deno.env.get("PATH")].join(delimiter);
  const rematch = async (...args: string[]) => {
    const env = { PATH, REMATCH_CACHE: folder.file("cache") };
    const { code, stdout, stderr } = await new Deno.Command("rematch", {
      args,
      env,
      cwd: folder.path,
    }).output();
    return { code, text: await new Blob([stdout, stderr]).text() };
  };

  const trained = await rematch("train", ...TINY, "--env=kuhn", "--iterations=2");
  assert.equal(trained.code, 0, trained.text);
  assert.match(Deno.readTextFileSync(folder.file("runs/kuhn-1/report.html")), /<svg /);
  assert.match((await rematch("train", "--env=alfworld")).text, /run "rematch data alfworld"/);
});

Deno.test("importing mod.ts needs no permission and prints nothing", async () => {
  assert.equal(await runDeno(["run", "--no-prompt", "mod.ts"]), "");
});

Deno.test("every export of mod.ts has JSDoc", async () => {
  const { nodes } = JSON.parse(await runDeno(["doc", "--json", "mod.ts"]));
  const symbols: {
    name: string;
    declarations: { declarationKind: string; jsDoc?: { doc?: string } }[];
  }[] = nodes[new URL("mod.ts", REPOSITORY).href].symbols;
  const exported = symbols.filter(({ declarations }) =>
    declarations[0].declarationKind === "export"
  );
  assert.ok(exported.some(({ name }) => name === "train"));
  const bare = exported.filter(({ declarations }) => !declarations.some(({ jsDoc }) => jsDoc?.doc));
  assert.deepEqual(bare.map(({ name }) => name), []);
});

/** What each folder may import besides itself and the helpers at the root. */
const LAYERS = {
  util: [],
  kernels: [],
  envs: [],
  models: ["kernels"],
  trainers: ["models", "kernels", "envs"],
  report: ["trainers", "envs"],
  cli: ["report", "trainers", "models", "kernels", "envs", "mod.ts"],
};

/** The first path segment of each relative import in a file. */
function layersImportedBy(file: string) {
  const source = Deno.readTextFileSync(new URL(file, REPOSITORY));
  const code = source.replace(/\/\*\*.*?\*\//gs, "");
  return Array.from(
    code.matchAll(/\b(?:from |import ?\(?)"(\.[^"]*)"/g),
    ([, path]) => posix.join(posix.dirname(file), path).split("/")[0],
  );
}

Deno.test("imports point one way between the layers", () => {
  for (const [layer, below] of Object.entries(LAYERS)) {
    const allowed = [layer, ...below, "util"];
    const imports = filesIn(fileURLToPath(REPOSITORY), `${layer}/`)
      .filter((file) => /\.[jt]s$/.test(file))
      .flatMap((file) => layersImportedBy(file).map((target) => ({ file, target })));
    assert.ok(imports.length > 0);
    assert.deepEqual(imports.filter(({ target }) => !allowed.includes(target)), []);
  }
});
