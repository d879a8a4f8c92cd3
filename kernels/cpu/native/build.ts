/**
 * Compiles `kernels.c` to the libraries, which are committed so that a URL import finds them.
 * It needs the Zig of `requirements.txt`, in the Python that REMATCH_PYTHON names or in `python3`.
 */

import { createHash } from "node:crypto";
import { join } from "node:path";

const FOLDER = import.meta.dirname!;
const PYTHON = Deno.env.get("REMATCH_PYTHON") ?? "python3";

const TARGETS = {
  linux: { target: "x86_64-linux-none", file: "kernels.so", link: ["-Wl,-z,defs"] },
  windows: { target: "x86_64-windows-gnu", file: "kernels.dll", link: ["-Wl,-Brepro"] },
};
const UNITS = [["features.c", "x86_64"], ["kernels.c", "x86_64_v3"], ["kernels.c", "x86_64_v4"], [
  "kernels.c",
  "x86_64_v4+avx512bf16",
]];
// Only `madd` may fuse a multiplication and an addition, so that all builds round alike.
const FLAGS = [
  ...["-O2", "-g0", "-Wall", "-Werror", "-Wno-psabi", "-ffp-contract=off", "-fno-math-errno"],
  ...["-ffreestanding", "-fPIC", "-fvisibility=hidden", "-fno-stack-protector"],
  ...["-fomit-frame-pointer", "-mprefer-vector-width=512"],
];

async function zig(...args: string[]): Promise<string> {
  const { success, stdout } = await new Deno.Command(PYTHON, {
    args: ["-m", "ziglang", ...args],
    cwd: FOLDER,
    stderr: "inherit",
  }).output();
  if (!success) throw new Error(`zig ${args.join(" ")} failed`);
  return new TextDecoder().decode(stdout).trim();
}

const pinned = (await Deno.readTextFile(join(FOLDER, "requirements.txt"))).trim();
if (`ziglang==${await zig("version")}` !== pinned) throw new Error(`${PYTHON} needs ${pinned}`);

const temporary = await Deno.makeTempDir(), entries: string[] = [];
try {
  for (const [os, { target, file, link }] of Object.entries(TARGETS)) {
    const objects = await Promise.all(UNITS.map(async ([source, cpu]) => {
      const object = join(temporary, `${os}-${cpu}.o`);
      await zig("cc", "-target", target, `-mcpu=${cpu}`, ...FLAGS, "-c", source, "-o", object);
      return object;
    }));
    const built = join(temporary, file);
    await zig(
      "cc",
      "-target",
      target,
      "-shared",
      "-nostdlib",
      "-s",
      ...link,
      ...objects,
      "-o",
      built,
    );
    const bytes = await Deno.readFile(built);
    await Deno.writeFile(join(FOLDER, file), bytes);
    const sha256 = createHash("sha256").update(bytes).digest("hex");
    entries.push(`  ${os}: {\n    file: "${file}",\n    sha256: "${sha256}",\n  },\n`);
  }
} finally {
  await Deno.remove(temporary, { recursive: true });
}
await Deno.writeTextFile(
  join(FOLDER, "checksums.ts"),
  "/** The library of each operating system. `deno task build:native` writes this file. */\n" +
    "export const LIBRARIES: Partial<Record<string, { file: string; sha256: string }>> = {\n" +
    `${entries.join("")}};\n`,
);
