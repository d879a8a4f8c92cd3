import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { Line, lineEnds, MAX_WAITING } from "../../trainers/halves/line.ts";

function connected() {
  return lineEnds().map((end) => new Line<unknown, unknown>(end));
}

Deno.test("messages arrive in order, and later ones do not overwrite them", async () => {
  const message = fc.oneof(
    fc.string({ unit: "grapheme", maxLength: 300, size: "max" }),
    fc.array(fc.record({ sum: fc.double().filter((sum) => sum !== 0), won: fc.boolean() }, {
      noNullPrototype: true,
    })),
    fc.uint8Array().map(({ buffer }) => ({ targets: [buffer], ceiling: null })),
    fc.string().map((text) => ({ error: new RangeError(text) })),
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

Deno.test("an iteration's messages die young, and do not wait for a full collection", async () => {
  const script = `
    import { Line, lineEnds } from "${import.meta.resolve("../../trainers/halves/line.ts")}";
    const [sender, receiver] = lineEnds().map((end) => new Line(end));
    async function keptAfter(messages) {
      for (let index = 0; index < messages; index++) {
        const rollouts = Array.from({ length: 500 }, (_, reward) => ({ attempts: [{ reward }] }));
        sender.send({ rollouts, targets: new ArrayBuffer(60_000) });
        await receiver.receive();
      }
      for (let round = 0; round < 3; round++) gc({ type: "minor" });
      const { heapUsed, external } = Deno.memoryUsage();
      return heapUsed + external;
    }
    const before = await keptAfter(20);
    console.log(JSON.stringify((await keptAfter(30) - before) / 30));`;
  const flags = "--v8-flags=--expose-gc,--no-allocation-site-pretenuring,--single-threaded-gc";
  const { stdout } = await new Deno.Command(Deno.execPath(), { args: ["eval", flags, script] })
    .output();
  const bytesPerMessage = JSON.parse(new TextDecoder().decode(stdout));
  assert.ok(bytesPerMessage < 30_000, `${bytesPerMessage} bytes of each message are kept`);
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
