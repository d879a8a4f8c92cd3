/** How work is divided among dispatches at real sizes, on a device that runs nothing. */

import assert from "node:assert/strict";
import type { AttentionBackward, Backend } from "../../kernels/backend.ts";
import { integers } from "../../kernels/cases/case.ts";
import { Scope } from "../../kernels/scope.ts";
import { cutJobs, MAX_WORK } from "../../kernels/webgpu/work.ts";
import { openRecorder, type RecordedDispatch } from "./recorder.ts";

const QWEN3_4B = { heads: 32, kvHeads: 8, headDim: 128 };
const VOCABULARY = 151_936;

async function record(call: (backend: Backend) => void): Promise<RecordedDispatch[]> {
  using recorder = await openRecorder();
  call(recorder.backend);
  return recorder.dispatches;
}

type Tree = Record<"positions" | "pathStarts" | "ends", Uint32Array> & {
  slots: number;
  pathWords: number;
};

function attentionArgs(backend: Backend, tree: Tree): AttentionBackward {
  const { heads, kvHeads, headDim } = QWEN3_4B, rows = tree.positions.length;
  const scope = new Scope(backend), q = scope.allocate(rows * heads * headDim);
  const k = scope.allocate(tree.slots * kvHeads * headDim);
  return {
    ...{ ...QWEN3_4B, rows, q, out: q, dOut: q, dq: q, logSums: q, k, v: k, dk: k, dv: k },
    positions: scope.upload(tree.positions),
    pathStarts: scope.upload(tree.pathStarts),
    ends: scope.upload(tree.ends),
    paths: scope.allocate(tree.pathWords),
  };
}

/** The last `rows` tokens of one sequence. */
function chain(length: number, rows = length): Tree {
  const positions = integers(rows, (row) => length - rows + row);
  const [pathStarts, ends] = [0, length].map((value) => new Uint32Array(rows).fill(value));
  return { positions, pathStarts, ends, slots: length, pathWords: length };
}

/** A step of decoding in which each row has a path of its own, within a cache of `slots`. */
function decoding(rows: number, length: number, slots: number): Tree {
  const positions = new Uint32Array(rows).fill(length - 1);
  const pathStarts = integers(rows, (row) => row * length);
  return { positions, pathStarts, ends: positions, slots, pathWords: rows * length };
}

/** The most work in one submission, given the work of each job of the launches of one shader. */
function findLargestSubmission(
  dispatches: RecordedDispatch[],
  name: string,
  jobWorks: number[],
): number {
  const works = new Map<number, number>();
  let job = 0;
  for (const { label, workgroups, submission } of dispatches) {
    if (!label.startsWith(`${name} `)) continue;
    const work = jobWorks.slice(job, job += workgroups).reduce((a, b) => a + b);
    works.set(submission, work + (works.get(submission) ?? 0));
  }
  assert.equal(job, jobWorks.length);
  return Math.max(...works.values());
}

/** The multiply-adds of one product, for each job of 16 rows and one key head. */
function listQueryJobs({ positions }: Tree): number[] {
  return Array.from({ length: positions.length / 16 * 8 }, (_, job) => {
    const rows = positions.subarray(16 * (job >> 3), 16 * (job >> 3) + 16);
    return 4 * 128 * rows.reduce((sum, position) => sum + position + 1, 0);
  });
}

/** The same for each job of 64 keys and one key head, over each range of 1,024 rows of a chain. */
function listKeyJobs(length: number, products: number[]): number[] {
  return Array.from({ length: length / 1024 }, (_, range) => 1024 * (range + 1)).flatMap((end) =>
    products.flatMap((count) =>
      Array.from({ length: end / 64 * 8 }, (_, job) => {
        const rows = Math.min(1024, end - 64 * (job >> 3));
        return count * 4 * 128 * 64 * rows;
      })
    )
  );
}

function assertWellFilled(work: number): void {
  assert.ok(work <= MAX_WORK && work > MAX_WORK / 2, `${work / MAX_WORK} of the cap`);
}

Deno.test("attention stays under the watchdog's cap at any context length", async () => {
  for (const tree of [chain(8192), chain(65_536), chain(500_000, 32_768)]) {
    const dispatches = await record((backend) => backend.attention(attentionArgs(backend, tree)));
    const jobs = listQueryJobs(tree).map((work) => 2 * work);
    assertWellFilled(findLargestSubmission(dispatches, "attention", jobs));
  }
});

Deno.test("attention's backward pass stays under the cap", async () => {
  for (const length of [8192, 65_536]) {
    const tree = chain(length);
    const dispatches = await record((backend) =>
      backend.attentionBackward(attentionArgs(backend, tree))
    );
    const queryJobs = listQueryJobs(tree).map((work) => 3 * work),
      keyJobs = listKeyJobs(length, [3, 2]);
    assertWellFilled(findLargestSubmission(dispatches, "attention_backward_queries", queryJobs));
    assertWellFilled(findLargestSubmission(dispatches, "attention_backward_keys", keyJobs));
  }
});

Deno.test("attention stays under the cap when the host has not written the positions", async () => {
  const tree = chain(8192);
  const dispatches = await record((backend) => {
    const args = attentionArgs(backend, { ...tree, positions: new Uint32Array(8192) });
    backend.copy(new Scope(backend).upload(tree.positions), args.positions);
    backend.attention(args);
  });
  const jobs = listQueryJobs(tree).map((work) => 2 * work);
  assert.ok(findLargestSubmission(dispatches, "attention", jobs) <= MAX_WORK);
});

Deno.test("decoding counts the keys on its paths, and not the size of its cache", async () => {
  const decodeLayers = (tree: Tree) =>
    record((backend) => {
      const args = attentionArgs(backend, tree);
      for (let layer = 0; layer < 8; layer++) backend.attention(args);
    });
  const short = await decodeLayers(decoding(64, 1000, 400_000));
  assert.deepEqual([short.length, short.at(-1)!.submission], [2 * 8, 0]);
  const long = await decodeLayers(decoding(512, 32_768, 400_000));
  const work = 8 * 2 * 512 * 32_768 * QWEN3_4B.heads * QWEN3_4B.headDim;
  assert.ok(long.at(-1)!.submission + 1 >= work / MAX_WORK);
});

Deno.test("sampling, the loss and a decoding layer are cut at the cap", async () => {
  const rows = 3072,
    dispatches = await record((backend) => {
      const any = backend.allocate(rows * VOCABULARY), shape = { rows, columns: VOCABULARY };
      const policies = {
        ...shape,
        temperature: 1,
        logits: any,
        allowedStarts: any,
        allowed: any,
        chosen: any,
      };
      backend.sample({ ...policies, draws: any, logProbs: any, topK: 20, topP: 0.8 });
      const settings = {
        objective: "clipped",
        clip: 0.2,
        clipHigh: 0.2,
        dualClip: 3,
        scale: 1,
      } as const;
      for (let i = 0; i < 4; i++) {
        backend.policyLoss({ ...policies, ...settings, targets: any, stats: any });
      }
      const layer = { rows: 512, inputs: 2560, sections: [VOCABULARY], format: "bf16" } as const;
      backend.linear({ ...layer, x: any, weight: any, y: backend.allocate(512 * VOCABULARY) });
    });
  // Loading a logit counts as 16 multiply-adds.
  const listRows = (count: number, passes: number) => Array(count).fill(VOCABULARY * passes * 16);
  assertWellFilled(findLargestSubmission(dispatches, "sample", listRows(rows, 13)));
  assertWellFilled(findLargestSubmission(dispatches, "policy_loss", listRows(4 * rows, 3)));
  const layer = dispatches.filter(({ label }) => label.startsWith("linear"));
  assert.equal(layer.length, Math.ceil(512 * 2560 * VOCABULARY / MAX_WORK));
});

Deno.test("jobs are cut into ranges that leave none out", () => {
  const cut = (...args: Parameters<typeof cutJobs>) => cutJobs(...args).map(Object.values);
  assert.deepEqual(cut(5, 0, 10), [[0, 5, 0]]);
  assert.deepEqual(cut(5, 20, 10), [[0, 2, 8], [2, 4, 8], [4, 5, 4]]);
  assert.deepEqual(cut(6, [6, 0, 24], 10), [[0, 4, 6], [4, 5, 12], [5, 6, 12]]);
});

Deno.test("one row of decoding fills a large card, and LoRA adds one dispatch", async () => {
  const dispatches = await record((backend) => {
    const [x, y, weight] = [0, 1, 2].map(() => backend.allocate(2 ** 22));
    const lora = { a: weight, b: weight, rank: 16, scale: 1 };
    backend.linear({ x, y, weight, lora, format: "bf16", rows: 1, inputs: 2048, sections: [1024] });
  });
  assert.deepEqual(dispatches.map(({ workgroups }) => workgroups), [4, 256]);
  assert.match(dispatches[1].label, /^linear_subgroups .*"TEAM":128/);
});
