/**
 * The command line. Results go to stdout, and progress and errors to stderr. The commands are
 * imported only after the version check, because an old Deno cannot even load them.
 */

import { describeOldDeno } from "../util/deno_version.ts";

if (import.meta.main) {
  const problem = describeOldDeno(Deno.version.deno);
  if (problem) {
    console.error(`error: ${problem}`);
    Deno.exit(1);
  }
  const { runProgram } = await import("./program.ts");
  await runProgram();
}
