import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { Line, lineEnds, MAX_WAITING } from "../../trainers/halves/line.ts";

function connected() {
  return lineEnds().map((end) => new Line<unknown, unknown>(end));
}

Deno.test("messages arrive in order, and later ones do not overwrite them", async () => {
  const message = fc.oneof(
    fc.string(),
    fc.float32Array({ maxLength: 2000, size: "max" }),
    fc.uint8Array().map((bytes) => new Map([["buffer", bytes.buffer]])),
  );
  const bursts = fc.array(fc.array(message, { maxLength: MAX_WAITING }));
  const property = fc.asyncProperty(bursts, async (bursts) => {
    const [sender, receiver] = connected(), received = [];
    for (const burst of bursts) {
      burst.forEach((one) => sender.send(one));
      for (const _ of burst) received.push(await receiver.receive());
    }
    assert.deepEqual(received, bursts.flat());
  });
  await fc.assert(property, { seed: 1, numRuns: 50 });
});

Deno.test("a full line refuses a message, and keeps those that wait", async () => {
  const [sender, receiver] = connected();
  for (let index = 0; index < MAX_WAITING; index++) sender.send(index);
  assert.throws(() => sender.send("one more"), /too many messages/);
  assert.equal(await receiver.receive(), 0);
});

Deno.test("a line that is cut fails a wait", async () => {
  const [, receiver] = connected(), waiting = receiver.receive();
  receiver.cut(new Error("gone"));
  await assert.rejects(waiting, /gone/);
});
