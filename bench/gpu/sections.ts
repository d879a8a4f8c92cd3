/** The sections of `bench:gpu`. As a program, it runs one and prints its lines. */

import { messageOf } from "../../util/errors.ts";
import { compareCases, timeKernels } from "./kernels.ts";
import { racePyTorch, timeModel } from "./models.ts";
import { FULL, REHEARSAL, type Sizes } from "./sizes.ts";

interface Section {
  /** Its share of the time limit. What it leaves goes to the later sections. */
  share: number;
  /** `folder` is an empty temporary one. */
  run(sizes: Sizes, folder: string): AsyncGenerator<string>;
}

export const SECTIONS: Readonly<Record<string, Section>> = {
  "cases": { share: 0.25, run: compareCases },
  "kernels": { share: 0.15, run: timeKernels },
  "small-model": { share: 0.1, run: (sizes, folder) => timeModel(sizes.small, sizes, folder) },
  "large-model": { share: 0.2, run: (sizes, folder) => timeModel(sizes.large, sizes, folder) },
  "pytorch": {
    share: 0.3,
    run: (sizes, folder) => racePyTorch(sizes, folder, sizes === REHEARSAL),
  },
};

if (import.meta.main) {
  const [name, size, folder] = Deno.args, sizes = size === "rehearsal" ? REHEARSAL : FULL;
  try {
    for await (const line of SECTIONS[name].run(sizes, folder)) console.log(line);
  } catch (error) {
    console.log(`error: ${messageOf(error)}`);
    Deno.exit(1);
  }
}
