/**
 * Throws on import if Deno is too old. Under a supported Deno, importing this file does nothing.
 */

import { describeOldDeno } from "./deno_version.ts";

const problem = describeOldDeno(Deno.version.deno);
if (problem) throw new Error(problem);
