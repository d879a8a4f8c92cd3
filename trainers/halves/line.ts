/**
 * Messages between two threads that are both at work. A turn of the event loop, or waking a thread,
 * would cost a tenth of a step, so they lie in shared memory and a short wait spins.
 *
 * A MessagePort would do too, but Deno's `receiveMessageOnPort` is compiled anew every few calls.
 */

import { setImmediate } from "node:timers/promises";
import type { Guest } from "../../kernels/cpu/guest.ts";
import { growableBuffer, growTo } from "./growable.ts";
import { pack, unpack } from "./packing.ts";

const SPIN_MILLISECONDS = 4;
/** A longer wait sleeps, and lets the event loop turn this often. */
const NAP_MILLISECONDS = 50;
/** The most messages that may wait to be taken. */
export const MAX_WAITING = 4;

const [SENT, TAKEN, LENGTHS] = [0, 1, 2];

/** The messages that go one way. They take the slots in turn. */
interface Lane {
  /** How many were sent, how many were taken, and then the length of each slot's. */
  counts: Int32Array;
  slots: SharedArrayBuffer[];
}

/** One end, in a form that can be posted. */
export interface LineEnd {
  outward: Lane;
  inward: Lane;
}

export function lineEnds(): [LineEnd, LineEnd] {
  const [there, back] = [0, 1].map((): Lane => ({
    counts: new Int32Array(new SharedArrayBuffer(4 * (LENGTHS + MAX_WAITING))),
    slots: Array.from({ length: MAX_WAITING }, growableBuffer),
  }));
  return [{ outward: there, inward: back }, { outward: back, inward: there }];
}

function waitingIn({ counts }: Lane): number {
  return Atomics.load(counts, SENT) - Atomics.load(counts, TAKEN) | 0;
}

function slotOf(count: number): number {
  return (count >>> 0) % MAX_WAITING;
}

export class Line<Sent, Received> {
  #fault?: Error;

  /** `guest` is this thread at the other's backend, whose work it is waiting for. */
  constructor(private readonly end: LineEnd, private readonly guest?: Guest) {}

  get #hasMessage(): boolean {
    return waitingIn(this.end.inward) > 0;
  }

  send(message: Sent): void {
    const { outward } = this.end, { counts, slots } = outward;
    if (waitingIn(outward) === MAX_WAITING) throw new Error("a thread has too many messages");
    const bytes = pack(message), slot = slotOf(counts[SENT]);
    growTo(slots[slot], bytes.length);
    new Uint8Array(slots[slot], 0, bytes.length).set(bytes);
    counts[LENGTHS + slot] = bytes.length;
    Atomics.add(counts, SENT, 1);
    Atomics.notify(counts, SENT);
  }

  /** `fill` may do a little other work, and says whether it had any. */
  async receive(fill?: () => Promise<boolean>): Promise<Received> {
    const { counts, slots } = this.end.inward;
    while (!this.#hasMessage && await fill?.());
    if (!this.#hasMessage) this.#spin();
    while (!this.#hasMessage) {
      if (this.#fault) throw this.#fault;
      if (Atomics.wait(counts, SENT, counts[TAKEN], NAP_MILLISECONDS) === "timed-out") {
        await setImmediate();
      }
    }
    const slot = slotOf(counts[TAKEN]);
    // A copy, because the slot is the sender's again once the message is taken.
    const bytes = new Uint8Array(slots[slot], 0, counts[LENGTHS + slot]).slice();
    Atomics.add(counts, TAKEN, 1);
    return unpack(bytes) as Received;
  }

  /** Ends with a message, or once there has been nothing to help with for a while. */
  #spin(): void {
    using _visit = this.guest?.visit();
    let helpedAt = performance.now();
    while (!this.#hasMessage && performance.now() < helpedAt + SPIN_MILLISECONDS) {
      if (this.guest?.help()) helpedAt = performance.now();
    }
  }

  /** Every wait from now on fails with `fault`. */
  cut(fault: Error): void {
    this.#fault ??= fault;
  }
}
