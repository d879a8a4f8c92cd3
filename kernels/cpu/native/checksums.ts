/** The library of each operating system. `deno task build:native` writes this file. */
export const LIBRARIES: Partial<Record<string, { file: string; sha256: string }>> = {
  linux: {
    file: "kernels.so",
    sha256: "d4fca8f42bd557dde71b1cfa954d436934f38e660218b8394007603d8f95256a",
  },
  windows: {
    file: "kernels.dll",
    sha256: "917bbb8521505c52fb5d5819deb351930e953668a87428037b306a7dc4a880cd",
  },
};
