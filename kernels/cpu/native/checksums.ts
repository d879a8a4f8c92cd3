/** The library of each operating system. `deno task build:native` writes this file. */
export const LIBRARIES: Partial<Record<string, { file: string; sha256: string }>> = {
  linux: {
    file: "kernels.so",
    sha256: "fb43c04129793a3d31232d594bbb071c37850134f0043baa7a1fd6176d6809fa",
  },
};
