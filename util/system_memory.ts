/** How much memory this process may use. Containers and Slurm limit it with Linux's cgroups. */

import { totalmem } from "node:os";
import { join, posix } from "node:path";

/**
 * Returns the machine's memory in bytes, or the lowest limit on this process's cgroup and its
 * parents if that is less. `root` is the folder that holds `proc` and `sys`.
 */
export function availableMemory(root = "/"): number {
  const read = (...path: string[]): string => {
    try {
      return Deno.readTextFileSync(join(root, ...path));
    } catch {
      // Other systems have no such files, and each version of cgroups has only some of them.
      return "";
    }
  };
  const limits = listCgroups(read("proc/self/cgroup"), read("proc/self/mountinfo"))
    .flatMap((folder) => [
      // Version 2 kills a process at `max`, and slows it to a halt at `high`.
      read(folder, "memory.max"),
      read(folder, "memory.high"),
      // Version 1. Its statistics include the limits of parents that a container cannot see.
      read(folder, "memory.limit_in_bytes"),
      /^hierarchical_memory_limit (\d+)/m.exec(read(folder, "memory.stat"))?.[1],
    ]);
  return Math.min(totalmem(), ...limits.map(Number).filter((bytes) => bytes > 0));
}

/** Returns the folders of this process's memory cgroup and of its parents, in both versions. */
function listCgroups(memberships: string, mounts: string): string[] {
  const versions = [
    { group: /^0::(.+)/m, mount: / - cgroup2 / },
    { group: /^\d+:[^:]*\bmemory\b[^:]*:(.+)/m, mount: / - cgroup .*\bmemory\b/ },
  ];
  return versions.flatMap(({ group, mount }) => {
    const path = group.exec(memberships)?.[1];
    if (!path) return [];
    return mounts.split("\n").filter((line) => mount.test(line)).flatMap((line) => {
      // A container may mount only a part of the tree, which starts at `subtree`.
      const [, , , subtree, mountPoint] = line.split(" ");
      const names = posix.relative(subtree, path).split("/");
      if (names[0] === "..") return [];
      return [mountPoint, ...names.map((_, last) => join(mountPoint, ...names.slice(0, last + 1)))];
    });
  });
}
