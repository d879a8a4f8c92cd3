/**
 * Messages between two threads that are both at work. A turn of the event loop, or waking a thread,
 * would cost a tenth of a step, so a message is taken straight from its port and a short wait spins.
 */

import { setImmediate } from "node:timers/promises";
import { type MessagePort as NodePort, receiveMessageOnPort } from "node:worker_threads";

const SPIN_MILLISECONDS = 4;
/** A longer wait sleeps, and lets the event loop turn this often. */
const NAP_MILLISECONDS = 50;

/** One end, in a form that can be posted. Each count is of the messages sent one way. */
export interface LineEnd {
  port: MessagePort;
  sent: Int32Array;
  arrived: Int32Array;
}

export function lineEnds(): [LineEnd, LineEnd] {
  const { port1, port2 } = new MessageChannel();
  const [there, back] = [0, 1].map(() => new Int32Array(new SharedArrayBuffer(4)));
  return [{ port: port1, sent: there, arrived: back }, { port: port2, sent: back, arrived: there }];
}

export class Line<Sent, Received> {
  #taken = 0;
  #fault?: Error;

  constructor(private readonly end: LineEnd) {}

  get hasMessage(): boolean {
    return Atomics.load(this.end.arrived, 0) !== this.#taken;
  }

  /** Deno visits every element of a typed array that is taken this way, but not of an ArrayBuffer. */
  send(message: Sent): void {
    this.end.port.postMessage(message);
    Atomics.add(this.end.sent, 0, 1);
    Atomics.notify(this.end.sent, 0);
  }

  /** `fill` may do a little other work, and says whether it had any. */
  async receive(fill?: () => Promise<boolean>): Promise<Received> {
    while (!this.hasMessage && await fill?.());
    const deadline = performance.now() + SPIN_MILLISECONDS;
    while (!this.hasMessage && performance.now() < deadline);
    while (!this.hasMessage) {
      if (this.#fault) throw this.#fault;
      if (Atomics.wait(this.end.arrived, 0, this.#taken, NAP_MILLISECONDS) === "timed-out") {
        await setImmediate();
      }
    }
    this.#taken = this.#taken + 1 | 0;
    return receiveMessageOnPort(this.end.port as unknown as NodePort)!.message;
  }

  /** Every wait from now on fails with `fault`. */
  cut(fault: Error): void {
    this.#fault ??= fault;
    this.end.port.close();
  }
}
