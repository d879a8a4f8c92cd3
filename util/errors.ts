/**
 * A fault in what the caller supplied: a setting, a file, a run folder or an environment. Its
 * message names the cause and is meant to be shown without a stack trace.
 */
export class InputError extends Error {
  /** The class name, by which a log or another thread can tell this kind of error. */
  override readonly name: string = "InputError";
}

/** The GPU refused an allocation. The same work may fit under a smaller memory plan. */
export class OutOfMemoryError extends InputError {}

/** The GPU stopped answering, which is the machine's fault and not the run's. */
export class DeviceLostError extends Error {}

/** The message of anything that was thrown. */
export function messageOf(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message : String(thrown);
}
