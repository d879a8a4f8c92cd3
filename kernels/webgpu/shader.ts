/**
 * Turns hand-written WGSL into the source of one pipeline, and reads the pipeline's interface back
 * from it, so that each binding and parameter is declared once, in the kernel's own file.
 */

import loopCheck from "../wgsl/loop_check.wgsl" with { type: "text" };
import mainSolo from "../wgsl/main_solo.wgsl" with { type: "text" };
import mainSubgroups from "../wgsl/main_subgroups.wgsl" with { type: "text" };
import mainTeam from "../wgsl/main_team.wgsl" with { type: "text" };
import teamSource from "../wgsl/team.wgsl" with { type: "text" };

export interface Shader {
  readonly name: string;
  /** The files that the kernel builds on, then its own. */
  readonly sources: readonly string[];
  readonly usesSubgroups?: boolean;
}

/** Sizes and switches that are fixed when a pipeline is compiled. `TEAM` is a power of two. */
export type Constants = Readonly<Record<string, number | boolean> & { TEAM?: number }>;

/** What the source must take account of in the compiler and the driver. */
export interface Dialect {
  /** Whether to add loop_check.wgsl. */
  checksLoops?: boolean;
  /** What a shader that uses subgroups starts with: see subgroups.ts. */
  subgroupDirective?: string;
}

export interface StorageArray {
  name: string;
  /**
   * The bind group. Group 0 has the uniform. A kernel puts a layer's own arrays in group 1, so that
   * both groups repeat: one from layer to layer, and the other from pass to pass.
   */
  group: number;
  binding: number;
  writable: boolean;
}

export interface Program {
  code: string;
  jobsPerWorkgroup: number;
  /** The fields of the uniform `Params` at binding 0, in order, after `firstJob` and `endJob`. */
  params: { name: string; isFloat: boolean }[];
  arrays: StorageArray[];
}

/** Threads in a workgroup of one-thread teams. */
const SOLO_WORKGROUP_SIZE = 64;
const MAX_UNROLLED_STEPS = 16;

/** A loop from 0 to a literal or a constant, up to the closing brace at its own indentation. */
const COUNTED_LOOP = /^( *)for \(var (\w+) = 0u; \2 < (\d+u|[A-Z_]+); \2\+\+\) \{\n([^]*?)^\1\}$/gm;

/**
 * Writes out every short loop that counts with `++`, none of which may `break` or `continue`.
 * Drivers seldom see through the guard that wgpu adds to a loop, and an array stays in registers only
 * while all of its indices are constants.
 */
function unroll(code: string, constants: Constants): string {
  return code.replace(
    COUNTED_LOOP,
    (loop, indent: string, index: string, bound: string, body: string) => {
      const steps = Number(constants[bound] ?? parseInt(bound));
      const inner = unroll(body, constants);
      if (!(steps <= MAX_UNROLLED_STEPS)) return loop.replace(body, () => inner);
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

/** Ends an entry point with the call of loop_check.wgsl. */
function withLoopCheck(main: string): string {
  return `${main.replace(/\}\s*$/, "  checkLoops(grid.z);\n}")}\n${loopCheck}`;
}

export function assemble(shader: Shader, chosen: Constants, dialect: Dialect = {}): Program {
  const team = chosen.TEAM ?? 1;
  const workgroupSize = team > 1 ? team : SOLO_WORKGROUP_SIZE;
  const constants = { ...chosen, TEAM: team, WORKGROUP_SIZE: workgroupSize };
  const declarations = Object.entries(constants)
    .map(([name, value]) => `const ${name} = ${value}${typeof value === "number" ? "u" : ""};`);
  const main = shader.usesSubgroups ? mainSubgroups : team > 1 ? mainTeam : mainSolo;
  const source = [
    shader.usesSubgroups ? dialect.subgroupDirective : "",
    ...declarations,
    teamSource,
    ...shader.sources,
    dialect.checksLoops ? withLoopCheck(main) : main,
  ].join("\n").replaceAll("\r", "");

  const fields = source.match(/struct Params \{[^}]*\}/)?.[0] ?? "";
  const bindings = source.matchAll(/@group\((\d)\) @binding\((\d+)\) var<storage, (\w+)> (\w+):/g);
  const code = source.replace("struct Params {", "$& firstJob: u32, endJob: u32,");
  return {
    code: unroll(team > 1 ? code : withoutSharing(code), constants),
    jobsPerWorkgroup: workgroupSize / team,
    params: [...fields.matchAll(/(\w+): ([uf])32/g)].map(([, name, type]) => ({
      name,
      isFloat: type === "f",
    })),
    arrays: [...bindings].map(([, group, binding, access, name]) => ({
      name,
      group: Number(group),
      binding: Number(binding),
      writable: access === "read_write",
    })),
  };
}
