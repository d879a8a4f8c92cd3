/** `deno task bench:gpu`: checks and times a GPU, offline, and writes one report. See docs/gpu.md. */

import { cpus, totalmem } from "node:os";
import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { findAdapter } from "../../kernels/open.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { linesOf } from "../peers/python.ts";
import { stopwatch } from "../peers/subject.ts";
import { endingOf } from "../support/ending.ts";
import { refuse } from "../support/refuse.ts";
import { Report } from "./report.ts";
import { SECTIONS } from "./sections.ts";

const NAMES = Object.keys(SECTIONS);
const USAGE = "usage: deno task bench:gpu [SECTION…] [--out FILE] [--minutes N] [--rehearse]\n" +
  `sections: ${NAMES.join(", ")}`;
/** The share of the time limit that is kept for starting and ending. */
const MARGIN = 0.02;

interface Request {
  names: string[];
  out: string;
  minutes: number;
  rehearse: boolean;
}

function parse(): Request {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      out: { type: "string", default: "rematch-gpu.txt" },
      minutes: { type: "string", default: "8" },
      rehearse: { type: "boolean", default: false },
    },
  });
  const unknown = positionals.find((name) => !NAMES.includes(name));
  if (unknown !== undefined) throw new InputError(`no section is named "${unknown}"`);
  const minutes = Number(values.minutes);
  if (!(minutes > 0 && minutes <= 1440)) {
    throw new InputError(`--minutes must be above 0 and at most 1440, not "${values.minutes}"`);
  }
  return {
    names: NAMES.filter((name) => positionals.length === 0 || positionals.includes(name)),
    out: resolve(Deno.env.get("REMATCH_TASK_ORIGIN") ?? "", values.out),
    minutes,
    rehearse: values.rehearse,
  };
}

function describeMachine({ info, limits, features }: GPUAdapter): string[] {
  const kind = info.isFallbackAdapter ? "software" : "hardware";
  const { maxBufferSize, maxStorageBufferBindingSize, maxComputeWorkgroupStorageSize } = limits;
  return [
    `adapter: ${info.description}, ${kind}, vendor ${info.vendor}, device ${info.device}`,
    `limits in bytes: ${maxBufferSize} a buffer, ${maxStorageBufferBindingSize} a binding, ` +
    `${maxComputeWorkgroupStorageSize} a workgroup`,
    `features: ${[...features].filter((name) => !name.includes("texture")).sort().join(", ")}`,
    `host: ${cpus().length} × ${cpus()[0]?.model}, ${Math.round(totalmem() / 1e9)} GB`,
    `Deno ${Deno.version.deno} on ${Deno.build.target}`,
  ];
}

/**
 * Runs a section in a process of its own, which a lost GPU or `signal` can end without ending the
 * rest. Returns whether it finished.
 */
async function runSection(
  name: string,
  { rehearse }: Request,
  report: Report,
  signal: AbortSignal,
): Promise<boolean> {
  await using cleanUp = new AsyncDisposableStack();
  // Nothing may be awaited before the spawn, which ignores a signal that has already aborted.
  const folder = Deno.makeTempDirSync({ prefix: "rematch-gpu-" });
  cleanUp.defer(() => Deno.remove(folder, { recursive: true }));
  const program = import.meta.resolve("./sections.ts");
  const child = new Deno.Command(Deno.execPath(), {
    args: ["run", "-A", "--cached-only", program, name, rehearse ? "rehearsal" : "full", folder],
    env: { HF_HUB_OFFLINE: "1" },
    stdout: "piped",
    signal,
  }).spawn();
  for await (const line of linesOf(child.stdout)) report.add(line);
  const status = await child.status;
  if (status.success) return true;
  const isLate = signal.reason?.name === "TimeoutError";
  report.add(`FAILED: ${isLate ? "out of time; raise --minutes" : `it ${endingOf(status)}`}`);
  return false;
}

let request: Request, report: Report;
try {
  request = parse();
} catch (error) {
  refuse(`${messageOf(error)}\n${USAGE}`);
}
const adapter = await findAdapter() ?? refuse("no WebGPU adapter was found");
if (adapter.info.isFallbackAdapter && !request.rehearse) {
  refuse(`${adapter.info.description} is a software adapter, which can only --rehearse`);
}
try {
  report = new Report(request.out);
} catch (error) {
  refuse(`cannot write the report: ${messageOf(error)}`);
}

const interrupt = new AbortController();
Deno.addSignalListener("SIGINT", () => interrupt.abort());
report.add(`# Rematch on a GPU${request.rehearse ? ": a rehearsal at tiny sizes" : ""}`);
for (const line of describeMachine(adapter)) report.add(line);

const totalShare = request.names.reduce((sum, name) => sum + SECTIONS[name].share, 0);
const elapsed = stopwatch();
let deadline = 0;
for (const name of request.names) {
  if (interrupt.signal.aborted) break;
  deadline += (1 - MARGIN) * 60 * request.minutes * SECTIONS[name].share / totalShare;
  const timeout = AbortSignal.timeout(Math.max(1, Math.ceil(1000 * (deadline - elapsed()))));
  report.add(`\n## ${name}`);
  const signal = AbortSignal.any([timeout, interrupt.signal]);
  if (!await runSection(name, request, report, signal)) Deno.exitCode = 1;
}
report.add(`\nIt took ${Math.round(elapsed())} s.`);
console.error(`The report is in ${request.out}`);
