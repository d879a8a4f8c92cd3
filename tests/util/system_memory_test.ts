import assert from "node:assert/strict";
import { totalmem } from "node:os";
import { dirname } from "node:path";
import { availableMemory } from "../../util/system_memory.ts";
import { temporaryFolder } from "../support/folders.ts";

const V1 = "40 36 0:36 / /sys/fs/cgroup/memory rw,relatime shared:9 - cgroup cgroup rw,memory\n";
const V2 = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
const NO_LIMIT_IN_V1 = "9223372036854771712\n";

function memoryWith(files: Record<string, string>) {
  using root = temporaryFolder();
  for (const [name, text] of Object.entries(files)) {
    Deno.mkdirSync(dirname(root.file(name)), { recursive: true });
    Deno.writeTextFileSync(root.file(name), text);
  }
  return availableMemory(root.path);
}

Deno.test("the lowest limit on a version 2 cgroup or its parents counts, and no sibling's", () => {
  const job = "sys/fs/cgroup/slurm/job_7";
  const files = {
    "proc/self/cgroup": "0::/slurm/job_7/step_0/task_0\n",
    "proc/self/mountinfo": V2,
    "sys/fs/cgroup/slurm/memory.max": "900000000\n",
    "sys/fs/cgroup/slurm/job_8/memory.max": "1000\n",
    [`${job}/memory.max`]: "400000000\n",
    [`${job}/step_0/task_0/memory.max`]: "max\n",
  };
  assert.equal(memoryWith(files), 4e8);
  assert.equal(memoryWith({ ...files, [`${job}/step_0/memory.high`]: "300000000\n" }), 3e8);
});

Deno.test("the limit on a parent of a version 1 cgroup counts", () => {
  const job = "sys/fs/cgroup/memory/slurm/uid_1/job_7";
  const files = {
    "proc/self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/slurm/uid_1/job_7/step_0\n0::/\n",
    "proc/self/mountinfo": V1,
    [`${job}/memory.limit_in_bytes`]: "400000000\n",
    [`${job}/step_0/memory.limit_in_bytes`]: NO_LIMIT_IN_V1,
  };
  assert.equal(memoryWith(files), 4e8);
});

Deno.test("a container that sees only its own cgroup finds its limit and its parents'", () => {
  const files = {
    "proc/self/cgroup": "4:memory:/docker/abc\n",
    "proc/self/mountinfo": V1.replace(" / ", " /docker/abc "),
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "400000000\n",
  };
  assert.equal(memoryWith(files), 4e8);
  const stat = "cache 5\nhierarchical_memory_limit 200000000\n";
  assert.equal(memoryWith({ ...files, "sys/fs/cgroup/memory/memory.stat": stat }), 2e8);
  const inNamespace = { "proc/self/cgroup": "0::/\n", "proc/self/mountinfo": V2 };
  assert.equal(memoryWith({ ...inNamespace, "sys/fs/cgroup/memory.max": "100000000\n" }), 1e8);
});

Deno.test("without cgroups or without a limit, all of the machine's memory is available", () => {
  assert.equal(memoryWith({}), totalmem());
  const unlimited = {
    "proc/self/cgroup": "4:memory:/\n",
    "proc/self/mountinfo": V1,
    "sys/fs/cgroup/memory/memory.limit_in_bytes": NO_LIMIT_IN_V1,
  };
  assert.equal(memoryWith(unlimited), totalmem());
});
