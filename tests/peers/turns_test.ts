import assert from "node:assert/strict";
import { timeInTurns } from "../../bench/support/turns.ts";

const evaluate = (code: string) => timeInTurns([{ commands: [["eval", code]], turn: 1000 }]);
const ignore = Deno.build.os === "windows";

Deno.test("a timed run that fails says how it ended", { ignore }, async () => {
  await assert.rejects(
    evaluate(`console.error("no model"); Deno.exit(3)`),
    /exited with 3:\nno model/,
  );
  await assert.rejects(evaluate(`Deno.kill(Deno.pid, "SIGKILL")`), /was ended by SIGKILL/);
});
