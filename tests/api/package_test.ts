/** The repository as a package: importable from a URL, documented and layered. */

import assert from "node:assert/strict";
import { delimiter, dirname, join, posix } from "node:path";
import { fileURLToPath } from "node:url";
import { describeOldDeno } from "../../util/deno_version.ts";
import { TINY } from "../cli/support.ts";
import { testOnBackends, testOnWebGpu } from "../support/backends.ts";
import { filesIn, readJsonFile, temporaryFolder } from "../support/folders.ts";
import { serveRepository } from "../support/repository_server.ts";
import { REPOSITORY, runDeno } from "../support/scripts.ts";

testOnBackends(
  "a script with no config file imports mod.ts from a URL, trains and reports",
  async ({ name }) => {
    await using server = serveRepository();
    using folder = temporaryFolder();
    const { origin } = server;
    const script = `import { train, writeReport } from "${origin}/mod.ts";
    const { evaluation } = await train({
      env: "${origin}/examples/hidden_goal.ts",
      backend: "${name}", threads: 2,
      out: "run",
      iterations: 2, groups: 2, update: { minibatches: 1 }, reflection: { maxTokens: 2 },
      builtin: { width: 16, layers: 1, heads: 2, kvHeads: 1, tokens: 1000 },
      evaluation: { instances: 8 },
    });
    await writeReport("run");
    console.log(evaluation.env);`;
    await Deno.writeTextFile(folder.file("main.ts"), script);

    // An earlier server may have had this port, and left its files in Deno's cache.
    const printed = await runDeno(["run", "-A", `--reload=${origin}/`, "main.ts"], folder.path);
    assert.equal(printed, "hidden_goal\n");
    assert.equal(readJsonFile(folder.file("run", "device.json")).backend, name);
    assert.match(Deno.readTextFileSync(folder.file("run", "report.html")), /color-scheme.*<svg /s);
    assert.ok(filesIn(folder.path).includes("run/model/model.safetensors"));
  },
);

Deno.test("the command line, installed by URL, works in another folder and gives commands that run", async () => {
  await using server = serveRepository();
  using folder = temporaryFolder();
  const { origin } = server, root = folder.file("tools");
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
  const { text } = await rematch("train", "--env=alfworld");
  assert.ok(text.includes(`run "deno run -A ${origin}/cli/main.ts data alfworld"`), text);
  assert.match((await rematch("train", "--help")).text, /^Usage: rematch train /);
});

Deno.test("importing mod.ts needs no permission and prints nothing", async () => {
  assert.equal(await runDeno(["run", "--no-prompt", "mod.ts"]), "");
});

testOnWebGpu("a program that opens an adapter gets no noise from the driver", async () => {
  const script = `import { openDevice } from "${new URL("mod.ts", REPOSITORY)}";
    using device = await openDevice({ backend: "webgpu" });
    console.log(device.backend, Deno.env.has("XDG_RUNTIME_DIR"));`;
  const { XDG_RUNTIME_DIR: _, ...env } = Deno.env.toObject();
  const options = { args: ["eval", "--quiet", "--ext=ts", script], clearEnv: true, env };
  const { stdout, stderr } = await new Deno.Command(Deno.execPath(), options).output();
  assert.equal(await new Blob([stdout, stderr]).text(), "webgpu false\n");
});

/** The modules that Deno loads before `entry` runs. */
async function listStaticImports(entry: string) {
  const { modules } = JSON.parse(await runDeno(["info", "--json", entry])) as {
    modules: {
      specifier: string;
      dependencies?: { isDynamic?: true; code?: { specifier: string } }[];
    }[];
  };
  const found = new Set([new URL(entry, REPOSITORY).href]);
  for (const url of found) {
    const { dependencies = [] } = modules.find(({ specifier }) => specifier === url) ?? {};
    for (const { isDynamic, code } of dependencies) {
      if (code && !isDynamic) found.add(code.specifier);
    }
  }
  return [...found].map((url) => url.replace(REPOSITORY.href, ""));
}

Deno.test("an old Deno is told the version, before it meets an import that it cannot load", async () => {
  assert.deepEqual(await listStaticImports("cli/main.ts"), ["cli/main.ts", "util/deno_version.ts"]);
  const imports = await listStaticImports("mod.ts");
  assert.equal(imports[1], "util/require_deno.ts");
  assert.deepEqual(imports.filter((name) => /\.(wgsl|css|wasm)$|observablehq/.test(name)), []);

  const runAs = async (version: string, ...args: string[]) => {
    const pretend = `Object.defineProperty(Deno, "version", { value: { deno: "${version}" } })`;
    const preload = `--preload=data:text/javascript,${encodeURIComponent(pretend)}`;
    const options = { args: ["run", "-A", preload, ...args], cwd: REPOSITORY };
    const { code, stderr } = await new Deno.Command(Deno.execPath(), options).output();
    return `${code} ${new TextDecoder().decode(stderr)}`;
  };
  assert.equal(
    await runAs("2.8.3", "cli/main.ts", "train"),
    '1 error: Rematch needs Deno 2.9 or later, and this is Deno 2.8.3: run "deno upgrade"\n',
  );
  assert.match(await runAs("1.46.3", "mod.ts"), /^1 .*needs Deno 2\.9 or later.*Deno 1\.46\.3/s);
  for (const version of ["2.9.0", "2.10.1", "3.0.0-rc.1"]) {
    assert.equal(describeOldDeno(version), undefined);
  }
});

Deno.test("the API's documentation passes deno doc --lint", async () => {
  await runDeno(["doc", "--lint", "mod.ts"]);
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

/** What each folder may import besides itself and util/. */
const LAYERS = {
  util: [],
  kernels: [],
  envs: [],
  models: ["kernels"],
  trainers: ["models", "kernels", "envs"],
  report: ["trainers", "envs"],
  cli: ["report", "trainers", "models", "kernels", "envs", "mod.ts"],
};

/** The files that a file imports, types included. */
function listImports(file: string) {
  const source = Deno.readTextFileSync(new URL(file, REPOSITORY));
  const code = source.replace(/\/\*\*.*?\*\//gs, "");
  return Array.from(
    code.matchAll(/\b(?:from |import ?\(?)"(\.[^"]*)"/g),
    ([, path]) => posix.join(posix.dirname(file), path),
  );
}

Deno.test("imports point one way between the layers", () => {
  for (const [layer, below] of Object.entries(LAYERS)) {
    const allowed = [layer, ...below, "util"];
    const imports = filesIn(fileURLToPath(REPOSITORY), `${layer}/`)
      .filter((file) => /\.[jt]s$/.test(file))
      .flatMap((file) =>
        listImports(file).map((target) => ({ file, target: target.split("/")[0] }))
      );
    assert.ok(imports.length > 0);
    assert.deepEqual(imports.filter(({ target }) => !allowed.includes(target)), []);
  }
});

Deno.test("no file imports itself through others", () => {
  const acyclic = new Set<string>();
  const visit = (file: string, path: string[]) => {
    assert.ok(!path.includes(file), [...path, file].join(" → "));
    if (acyclic.has(file) || !file.endsWith(".ts")) return;
    for (const next of listImports(file)) visit(next, [...path, file]);
    acyclic.add(file);
  };
  for (const entry of ["cli/main.ts", "trainers/workers/thread_main.ts"]) visit(entry, []);
  assert.ok(acyclic.has("mod.ts") && acyclic.has("trainers/workers/nats/pool.ts"));
});
