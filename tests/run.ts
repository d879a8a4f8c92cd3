/**
 * `deno task test`. With no argument, it deals the test files out to a process for each core. With
 * any, it is one `deno test`. Under `--parallel`, tests would share their environment variables.
 */

import { globSync } from "node:fs";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";

const MAX_PROCESSES = 4;

async function runTests(args: string[]) {
  const child = new Deno.Command(Deno.execPath(), {
    args: ["test", "-A", "--no-check", "--lock=tests/deno.lock", ...args],
    stdin: "null",
    stdout: "piped",
  }).spawn();
  // Whole lines keep the processes' output apart.
  for await (const line of createInterface(Readable.from(child.stdout))) console.log(line);
  return (await child.status).success;
}

const count = Math.min(MAX_PROCESSES, navigator.hardwareConcurrency);
const files = globSync("tests/**/*_test.ts").sort();
const shares = Deno.args.length > 0
  ? [Deno.args]
  : [...Map.groupBy(files, (_, index) => index % count).values()];
const results = await Promise.all(shares.map(runTests));
if (shares.length > 1) {
  console.log(`${results.filter(Boolean).length} of ${shares.length} test processes passed`);
}
Deno.exitCode = results.every(Boolean) ? 0 : 1;
