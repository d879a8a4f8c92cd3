/** `deno task bench:peers`: Rematch beside PyTorch, TRL and jax-js. docs/performance.md explains it. */

import { cpus } from "node:os";
import { parseArgs } from "node:util";
import { threadCount } from "../../kernels/cpu/backend.ts";
import { findAdapter, openBackend } from "../../kernels/open.ts";
import { InputError, messageOf } from "../../util/errors.ts";
import { refuse } from "../support/refuse.ts";
import {
  matmulContest,
  measurePeaks,
  MODEL_NAMES,
  modelContests,
  type Name,
  TARGETS,
  wgslContest,
} from "./contests.ts";
import { findAccelerator, findPython } from "./python.ts";
import type { Pace } from "./race.ts";
import { describe, describePeaks, ratiosOf, type Result } from "./report.ts";
import { openModel, SMOLLM2 } from "./subject.ts";

const NAMES = Object.keys(TARGETS) as Name[];
const USAGE = "usage: deno task bench:peers [NAME…] [--json] [--gpu] [--rounds N] " +
  `[--patience SECONDS] [--threads N] [--model ID|DIR]\nnames: ${NAMES.join(", ")}`;

interface Request extends Pace {
  names: Name[];
  json: boolean;
  /** Whether to leave out the comparisons on the processor. */
  gpu: boolean;
  threads: number;
  model: string;
}

function parse(args: string[]): Request {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      json: { type: "boolean", default: false },
      gpu: { type: "boolean", default: false },
      rounds: { type: "string", default: "3" },
      patience: { type: "string", default: "90" },
      threads: { type: "string", default: `${threadCount()}` },
      model: { type: "string", default: SMOLLM2 },
    },
  });
  const whole = (key: "rounds" | "patience" | "threads", most: number): number => {
    const value = Number(values[key]);
    if (Number.isInteger(value) && value >= 1 && value <= most) return value;
    throw new InputError(`--${key} must be a whole number from 1 to ${most}, not "${values[key]}"`);
  };
  const unknown = positionals.find((name) => !Object.hasOwn(TARGETS, name));
  if (unknown !== undefined) throw new InputError(`no comparison is named "${unknown}"`);
  return {
    ...values,
    names: NAMES.filter((name) => positionals.length === 0 || positionals.includes(name)),
    rounds: whole("rounds", 1000),
    patience: whole("patience", 86_400),
    threads: whole("threads", 64),
  };
}

async function* againstPyTorch(request: Request, hasGpu: boolean): AsyncGenerator<Result> {
  const { names, threads } = request, needsModel = MODEL_NAMES.some((name) => names.includes(name));
  const base = needsModel ? await openModel(request.model) : undefined;
  const python = await findPython();
  if (!request.gpu) {
    using backend = await openBackend({ backend: "cpu", threads, precision: "auto" });
    console.error(`${cpus()[0]?.model}: ${backend.device}`);
    const arena = { ...request, backend, python, device: "cpu" };
    if (base) yield* modelContests(names, base, arena);
    if (names.includes("matmul-cpu")) {
      const peaks = await measurePeaks(arena), products = await matmulContest(arena);
      console.error(describePeaks(peaks, products));
      yield products;
    }
  }
  if (!base || !hasGpu) return;
  const device = await findAccelerator(python);
  if (!device) return console.error("This PyTorch finds no GPU, so nothing is compared on one.");
  using backend = await openBackend({ backend: "webgpu" });
  console.error(`${backend.device}, beside PyTorch on ${device}`);
  const arena = { ...request, backend, python, device };
  console.error(describePeaks(await measurePeaks(arena)));
  for await (const result of modelContests(names, base, arena)) {
    yield { ...result, name: `${result.name}-gpu` };
  }
}

async function* contests(request: Request): AsyncGenerator<Result> {
  const { names } = request, adapter = await findAdapter();
  const wgsl = names.filter((name) => name === "matmul-wgsl" || name === "attention-wgsl");
  const hasGpu = adapter !== null && !adapter.info.isFallbackAdapter;
  if (request.gpu && !hasGpu) throw new InputError("--gpu needs a hardware WebGPU adapter");
  if (wgsl.length < names.length) yield* againstPyTorch(request, hasGpu);
  if (wgsl.length === 0) return;
  if (!adapter) return console.error(`No WebGPU adapter was found: skipped ${wgsl.join(" and ")}.`);
  console.error(adapter.info.description);
  for (const name of wgsl) yield await wgslContest(name, request);
}

let request: Request;
try {
  request = parse(Deno.args);
} catch (error) {
  refuse(`${messageOf(error)}\n${USAGE}`);
}
try {
  const results: Result[] = [];
  for await (const result of contests(request)) {
    results.push(result);
    console[request.json ? "error" : "log"](describe(result));
  }
  if (request.json) console.log(JSON.stringify({ ratios: ratiosOf(results) }));
} catch (error) {
  if (error instanceof InputError) refuse(error.message);
  throw error;
}
