/**
 * Turns hand-written WGSL into the source of one pipeline, and reads the pipeline's interface back
 * from it, so that each binding and parameter is declared once, in the kernel's own file.
 */

import loopCheck from "../wgsl/loop_check.wgsl" with { type: "text" };
import teamSource from "../wgsl/team.wgsl" with { type: "text" };

export interface Shader {
  readonly name: string;
  /** The files that the kernel builds on, then its own. */
  readonly sources: readonly string[];
  /** Inputs of which too little is read to be worth copying into a texture (see mirrors.ts). */
  readonly sparse?: readonly string[];
}

/** Sizes and switches that are fixed when a pipeline is compiled. `TEAM` is a power of two. */
export type Constants = Readonly<Record<string, number | boolean> & { TEAM?: number }>;

export interface StorageArray {
  name: string;
  /**
   * The bind group. Group 0 has the uniform. A kernel puts a layer's own arrays in group 1, so that
   * both groups repeat: one from layer to layer, and the other from pass to pass.
   */
  group: number;
  binding: number;
  writable: boolean;
  holdsQuads: boolean;
}

export interface Program {
  code: string;
  entryPoint: string;
  jobsPerWorkgroup: number;
  /** The fields of the uniform `Params` at binding 0, in order. */
  params: { name: string; isFloat: boolean }[];
  arrays: StorageArray[];
}

/** Threads in a workgroup of one-thread teams. */
const SOLO_WORKGROUP_SIZE = 32;
/** The longest loop to unroll. A lone thread needs more, as it keeps whole heads in registers. */
const MAX_UNROLLED_STEPS = { alone: 32, inTeam: 16 };

/** A loop from 0 to a literal or a constant, up to the closing brace at its own indentation. */
const COUNTED_LOOP = /^( *)for \(var (\w+) = 0u; \2 < (\d+u|[A-Z_]+); \2\+\+\) \{\n([^]*?)^\1\}$/gm;

/**
 * Writes out every short counted loop, none of which may `break` or `continue`. Drivers seldom see
 * through the guard that wgpu adds to a loop, and an array stays in registers only while all of its
 * indices are constants.
 */
function unroll(code: string, constants: Constants): string {
  return code.replace(
    COUNTED_LOOP,
    (loop, indent: string, index: string, bound: string, body: string) => {
      const steps = Number(constants[bound] ?? parseInt(bound));
      const inner = unroll(body, constants);
      const limit = MAX_UNROLLED_STEPS[constants.TEAM === 1 ? "alone" : "inTeam"];
      if (!(steps <= limit)) return loop.replace(body, () => inner);
      const copy = (step: number): string =>
        `${indent}{ const ${index} = ${step}u;\n${inner}${indent}}`;
      return Array.from({ length: steps }, (_, step) => copy(step)).join("\n");
    },
  );
}

/** Rewrites a kernel for teams of one thread: workgroup memory becomes private, and barriers go. */
function withoutSharing(code: string): string {
  return code.replaceAll("var<workgroup>", "var<private>").replace(
    /(workgroup|storage)Barrier\(\);/g,
    "",
  );
}

/** Makes the kernel's `main` an ordinary function, which loop_check.wgsl calls. */
function withLoopCheck(code: string): string {
  return `${code.replace(/@compute @workgroup_size\(\w+\)/, "")}\n${loopCheck}`;
}

export function assemble(shader: Shader, chosen: Constants, { checkLoops = false } = {}): Program {
  const team = chosen.TEAM ?? 1;
  const workgroupSize = team > 1 ? team : SOLO_WORKGROUP_SIZE;
  const constants = {
    ...chosen,
    TEAM: team,
    TEAM_LEVELS: Math.log2(team),
    WORKGROUP_SIZE: workgroupSize,
  };
  const declarations = Object.entries(constants)
    .map(([name, value]) => `const ${name} = ${value}${typeof value === "number" ? "u" : ""};`);
  const kernel = [...declarations, teamSource, ...shader.sources].join("\n");
  const source = (checkLoops ? withLoopCheck(kernel) : kernel).replaceAll("\r", "");

  const fields = source.match(/struct Params \{[^}]*\}/)?.[0] ?? "";
  const bindings = source.matchAll(
    /@group\((\d)\) @binding\((\d+)\) var<storage, (\w+)> (\w+): array<(\w+)>/g,
  );
  return {
    code: unroll(team > 1 ? source : withoutSharing(source), constants),
    entryPoint: checkLoops ? "checkedMain" : "main",
    jobsPerWorkgroup: workgroupSize / team,
    params: [...fields.matchAll(/(\w+): ([uf])32/g)].map(([, name, type]) => ({
      name,
      isFloat: type === "f",
    })),
    arrays: [...bindings].map(([, group, binding, access, name, element]) => ({
      name,
      group: Number(group),
      binding: Number(binding),
      writable: access === "read_write",
      holdsQuads: element.startsWith("vec4"),
    })),
  };
}
