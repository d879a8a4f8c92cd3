/** The library of each operating system. `deno task build:native` writes this file. */
export const LIBRARIES: Partial<Record<string, { file: string; sha256: string }>> = {
  linux: {
    file: "kernels.so",
    sha256: "d84c3a58a108b93ce9778ef4b5fb269f37cb71c5437e4be65340336cd373a6e5",
  },
  windows: {
    file: "kernels.dll",
    sha256: "b4ba4dda142e795ef774f406555b085e6ecc95f5f9c71039c1e5f60c19336e10",
  },
};
