import assert from "node:assert/strict";

const PAUSE = import.meta.resolve("../../util/pause.ts");

// In a process of its own, which signals itself, and whose clock makes every step a long one.
const SCRIPT = `
  import { pauseForEvents } from ${JSON.stringify(PAUSE)};
  let clock = 0, handled = 0, longest = 0;
  performance.now = () => clock += 1000;
  Deno.addSignalListener("SIGINT", () => handled++);
  for (let sent = 1; sent <= 400; sent++) {
    Deno.kill(Deno.pid, "SIGINT");
    let pauses = 0;
    for (; handled < sent; pauses++) await pauseForEvents();
    longest = Math.max(longest, pauses);
  }
  console.log(String(longest));
`;

Deno.test("a signal is handled within a few long steps", {
  ignore: Deno.build.os === "windows",
}, async () => {
  const { stdout } = await new Deno.Command(Deno.execPath(), { args: ["eval", SCRIPT] }).output();
  assert.match(new TextDecoder().decode(stdout), /^[1-3]\n$/);
});
