/** The library of each operating system. `deno task build:native` writes this file. */
export const LIBRARIES: Partial<Record<string, { file: string; sha256: string }>> = {
  linux: {
    file: "kernels.so",
    sha256: "a9c0a7f5cb553c5fa4f95565d0579c7838f6a54ee4ef377c91fb887391c8dd30",
  },
  windows: {
    file: "kernels.dll",
    sha256: "cdd3dcb743876686b6b67a3dba1c4b387c0f37c20a4047e01769d9eb57490a06",
  },
};
