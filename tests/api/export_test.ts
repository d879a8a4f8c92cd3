/** `exportRun` and the export command: the type that they choose, and the folders that they fill. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { baseShapes, loraShapes } from "../../models/decoder/architecture.ts";
import { saveAdapter } from "../../models/hf/peft.ts";
import { openPretrained } from "../../models/hf/pretrained.ts";
import { readStored, writeTensors } from "../../models/hf/safetensors.ts";
import { type ExportOptions, type ExportProgress, exportRun } from "../../trainers/run/export.ts";
import { refuses, ROOT, succeeds } from "../cli/support.ts";
import { writeChatModel } from "../support/chat.ts";
import { assertRefused, filesIn, readJsonFile } from "../support/folders.ts";
import { lora, noise, writePretrained } from "../support/models.ts";
import { runOracle, testWithOracle } from "../support/oracle.ts";
import { bandit } from "../support/toys.ts";
import { workspace } from "../support/training.ts";

const ADAPTER = ["README.md", "adapter_config.json", "adapter_model.safetensors"];
const MODEL = [
  "README.md",
  "config.json",
  "model.safetensors",
  "tokenizer.json",
  "tokenizer_config.json",
];
const CHAT_MODEL = [...MODEL, "agent.json", "agent.py", "generation_config.json"].sort();

/** A workspace with a run, whose change to a bf16 chat model can be set to any size. */
async function chatRun(weights: "lora" | "all" = "lora") {
  const space = await workspace(), model = await writeChatModel(space.file("chat"));
  const { architecture } = await openPretrained(model);
  await writePretrained(model, architecture, { format: "bf16" });
  const settings = { env: bandit, model, weights, attempts: 1, groups: 1, iterations: 1 };
  const { run } = await space.train("run", settings);
  const trained = join(run, weights === "lora" ? "adapter" : "model");
  const setChange = async (size: number) => {
    if (weights === "lora") {
      const tensors = noise(loraShapes(architecture, lora), 2, Math.sqrt(size));
      return await saveAdapter(trained, architecture, { ...lora, tensors }, { name: model });
    }
    const tensors = await readStored((await openPretrained(model)).stored);
    for (const [name, { shape, data }] of noise(baseShapes(architecture), 2, size)) {
      if (shape.length > 1) data.forEach((value, at) => tensors.get(name)!.data[at] += value);
    }
    await writeTensors(join(trained, "model.safetensors"), tensors);
  };
  return { ...space, run, model, trained, setChange };
}

const MERGE = { merge: true, backend: "cpu" } as const;
const SIZES = { bf16: 0.3, f16: 0.03, f32: 0.001 };
const TORCH_NAMES: Record<string, string> = { bf16: "bfloat16", f16: "float16", f32: "float32" };

for (const weights of ["lora", "all"] as const) {
  Deno.test(`a smaller change to ${weights} weights is exported in a finer type`, async () => {
    using space = await chatRun(weights);
    for (const [expected, size] of Object.entries({ ...SIZES, untrained: 0 })) {
      await space.setChange(size);
      const { out, kind, dtype, errors } = await exportRun(space.run, space.file(expected), MERGE);
      assert.deepEqual([kind, dtype], ["model", size === 0 ? "bf16" : expected]);
      assert.equal((await openPretrained(out)).format, dtype);
      assert.equal(readJsonFile(join(out, "config.json")).dtype, TORCH_NAMES[dtype]);
      assert.deepEqual(filesIn(out), CHAT_MODEL);
      for (const [type, error] of Object.entries(errors)) {
        assert.equal(error <= 0.02, type === dtype);
      }
    }
    const forced = await exportRun(space.run, space.file("forced"), { ...MERGE, f32: true });
    assert.deepEqual([(await openPretrained(forced.out)).format, forced.errors], ["f32", {}]);
  });
}

testWithOracle("in transformers, a default merge keeps the trained change within 2%", async () => {
  using stack = new DisposableStack();
  const cases = [], dtypes = [];
  for (const weights of ["lora", "all"] as const) {
    for (const [dtype, size] of Object.entries(SIZES)) {
      const space = stack.use(await chatRun(weights));
      await space.setChange(size);
      const { out } = await exportRun(space.run, space.file("out"), MERGE);
      const kind = weights === "lora" ? "adapter" : "trained";
      cases.push({ base: space.model, exported: out, [kind]: space.trained });
      dtypes.push(`torch.${TORCH_NAMES[dtype]}`);
    }
  }
  const prompts = ["Pick a, b or c, and then say why.", "Eine ganz andere Frage: 12 + 30?"]
    .map((text) => [...new TextEncoder().encode(text)]);
  const verdicts = await runOracle("merged.py", { cases, prompts }) as {
    dtype: string;
    error: number;
  }[];
  assert.deepEqual(verdicts.map(({ dtype }) => dtype), dtypes);
  for (const { dtype, error } of verdicts) assert.ok(error < 0.02, `${dtype}: ${error}`);
});

Deno.test("a run of all weights exports in f32 once its base model has gone", async () => {
  using space = await chatRun("all");
  Deno.removeSync(space.model, { recursive: true });
  const { dtype, out } = await exportRun(space.run, space.file("out"));
  assert.deepEqual([dtype, filesIn(out)], ["f32", CHAT_MODEL]);
});

Deno.test("an export reports progress, and one that is stopped in any phase leaves nothing", async () => {
  using space = await chatRun();
  await space.setChange(SIZES.f32);
  const ends: string[] = [];
  const onProgress = ({ phase, dtype, done, total }: ExportProgress) =>
    done === total && ends.push(`${phase} ${dtype}`);
  await exportRun(space.run, space.file("whole"), { ...MERGE, onProgress });
  assert.deepEqual(ends, ["write bf16", "measure bf16", "write f16", "measure f16", "write f32"]);
  for (const step of ends) {
    const stop = new AbortController();
    const attempt = exportRun(space.run, space.file("new", "out"), {
      ...MERGE,
      signal: stop.signal,
      onProgress: ({ phase, dtype }) => `${phase} ${dtype}` === step && stop.abort("stopped"),
    });
    await assert.rejects(attempt, (reason) => reason === "stopped");
    assert.throws(() => Deno.statSync(space.file("new")), Deno.errors.NotFound);
  }
});

Deno.test("an export writes through a symbolic link, and over what a killed one left", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: bandit, iterations: 0 });
  for (const [merge, files] of [[false, ADAPTER], [true, MODEL]] as const) {
    Deno.mkdirSync(space.file(`${merge}-empty`, ".rematch-0123abcd.partial"), { recursive: true });
    Deno.writeTextFileSync(space.file(`${merge}-empty`, ".rematch-0123abcd.partial", "half"), "");
    for (const target of [`${merge}-empty`, `${merge}-absent`]) {
      const link = space.file(`link-${target}`);
      Deno.symlinkSync(target, link, { type: "dir" });
      await exportRun(run, link, { merge });
      assert.deepEqual([Deno.lstatSync(link).isSymlink, filesIn(space.file(target))], [
        true,
        files,
      ]);
    }
  }
});

Deno.test("an export names its iteration, and finds a moved base model by its new place", async () => {
  using space = await chatRun();
  const builtin = (await space.train("builtin", { env: bandit, iterations: 1 })).run;
  Deno.removeSync(join(builtin, "base"), { recursive: true });
  assert.deepEqual(filesIn((await exportRun(builtin, space.file("whole"), MERGE)).out), MODEL);
  for (
    const [index, [run, base]] of [[space.run, space.model], [builtin, space.file("model")]]
      .entries()
  ) {
    const model = space.file(`moved-${index}`), out = space.file(`adapter-${index}`);
    Deno.renameSync(base, model);
    await assertRefused(exportRun(run, out), /--model/);
    assert.equal((await exportRun(run, out, { model })).iteration, 1);
    assert.equal(readJsonFile(join(out, "adapter_config.json")).base_model_name_or_path, model);
    const merged = await exportRun(run, space.file(`merged-${index}`), { ...MERGE, model });
    assert.deepEqual([merged.iteration, merged.warnings, filesIn(merged.out)], [
      1,
      [],
      index ? MODEL : CHAT_MODEL,
    ]);
  }
});

Deno.test("bad options and folders are refused by name", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: bandit, iterations: 0 });
  const before = filesIn(space.path), out = space.file("out");
  const cases: [string, object, RegExp][] = [
    [out, { marge: true }, /did you mean "merge"/],
    [out, { merge: "yes" }, /merge: .*boolean/],
    [out, { f32: true }, /f32 is for a merged model/],
    ["", {}, /bad argument: out/],
    [run, {}, /run is not an empty folder/],
    [join(run, "config.json"), {}, /config.json is not an empty folder/],
    [join(run, "config.json", "out"), { merge: true }, /cannot write .*config.json.out/],
  ];
  for (const [path, options, cause] of cases) {
    await assertRefused(exportRun(run, path, options as ExportOptions), cause);
  }
  assert.deepEqual(filesIn(space.path), before);
});

Deno.test("the command exports into the working directory", async () => {
  using space = await workspace();
  const { run } = await space.train("run", { env: bandit, iterations: 0 }),
    cwd = space.file("here");
  Deno.mkdirSync(cwd);
  const { ino } = Deno.statSync(cwd), args = ["export", run, "--out", ".", "--merge"];
  assert.match(
    (await succeeds(args, { cwd })).stdout,
    /^Saved a model \(f32\) from iteration 0 in .*here\n$/,
  );
  assert.deepEqual([filesIn(cwd), Deno.statSync(cwd).ino], [MODEL, ino]);
  await refuses(args, /here is not an empty folder/, { cwd });
});

/** Runs a shell script in a private mount namespace, whose mounts end with it. */
function withOwnMounts(script: string, cwd?: string, ...args: string[]) {
  return new Deno.Command("unshare", { args: ["-rm", "sh", "-c", script, ...args], cwd })
    .outputSync();
}

function canMount() {
  try {
    return withOwnMounts("mount -t tmpfs none /tmp").success;
  } catch {
    return false;
  }
}

Deno.test("a mount point is filled, and a full or read-only disk is named and left empty", {
  ignore: !canMount(),
}, async () => {
  using space = await workspace();
  await space.train("run", { env: bandit, iterations: 0 });
  const script = `for options in size=4m size=8k ro; do
    mkdir $options && mount -t tmpfs -o $options none $options
    "$0" run -Aq "$1" export run --merge --out $options 2>&1
    echo $? $(ls -A $options)
  done`;
  const { stdout } = withOwnMounts(script, space.path, Deno.execPath(), join(ROOT, "cli/main.ts"));
  assert.deepEqual(new TextDecoder().decode(stdout).split("\n").slice(1), [
    `0 ${MODEL.join(" ")}`,
    `error: cannot write ${space.file("size=8k")}: No space left on device`,
    "2",
    `error: cannot write ${space.file("ro")}: Read-only file system`,
    "2",
    "",
  ]);
});
