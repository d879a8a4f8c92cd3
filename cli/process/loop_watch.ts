/**
 * Reports an environment's step that loops for ever. Such a step blocks every timer and signal
 * handler, so only another thread can notice it, and all that thread can do is end the process.
 */

import { PULSE, pulse } from "../../trainers/rollout/watchdog.ts";

/** A Worker gets this as source text, so it may use nothing else from this file. */
function watch(pulse: Uint32Array, at: typeof PULSE): void {
  let seen = 0, quarters = 0;
  for (const nap = new Int32Array(new SharedArrayBuffer(4));;) {
    Atomics.wait(nap, 0, 0, 250);
    const call = Atomics.load(pulse, at.call);
    quarters = call !== 0 && call === seen ? quarters + 1 : 0;
    seen = call;
    // The spare second lets `checkEnvironment` and slow machines have their say first.
    if (quarters <= 4 * (pulse[at.seconds] + 1)) continue;
    console.error(
      `\nerror: the environment hangs at instance ${pulse[at.instance]}, step ${pulse[at.step]}: ` +
        "it has not returned within stepTimeout. The last checkpoint is good",
    );
    Deno.kill(Deno.pid, "SIGKILL");
  }
}

/** The watch lasts until the process exits. */
export function watchForLoops(): void {
  const script = `onmessage = ({ data }) => (${watch})(...data);`;
  const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
  new Worker(url, { type: "module" }).postMessage([pulse, PULSE]);
}
