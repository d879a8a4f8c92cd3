/** A thread with work of its own that, while it has to wait, takes tasks from another's backend. */

import type { Backend } from "../backend.ts";
import { Machine } from "./machine.ts";
import { type Station, taskRunner } from "./threads.ts";

/** What one guest needs. It can be posted. */
export type Invitation = Station;

/** It reserves the guest's scratch memory, so it must come before any array. */
export function invitationTo(backend: Backend): Invitation {
  if (!(backend instanceof Machine)) throw new TypeError(`${backend.name} takes no guests`);
  return backend.pool.invite();
}

export class Guest {
  readonly #runTasks: (call: number) => boolean;
  #seen = 0;

  /** The host must be between calls, as a new instance writes the module's tables again. */
  constructor(private readonly invitation: Invitation) {
    this.#runTasks = taskRunner(invitation);
  }

  /** Until this is disposed of, the host cuts its calls for one more thread. It never relies on it. */
  visit(): Disposable {
    const { control, slot } = this.invitation;
    Atomics.add(control, slot.guests, 1);
    return { [Symbol.dispose]: (): void => void Atomics.sub(control, slot.guests, 1) };
  }

  /** Does the open tasks of the host's present call. Returns whether there were any. */
  help(): boolean {
    const { control, slot } = this.invitation, call = Atomics.load(control, slot.call);
    return call !== this.#seen && this.#runTasks(this.#seen = call);
  }
}
