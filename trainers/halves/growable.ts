/** Shared memory that starts empty and grows to fit. */

const MAX_BYTES = 2 ** 30;

export function growableBuffer(): SharedArrayBuffer {
  return new SharedArrayBuffer(0, { maxByteLength: MAX_BYTES });
}

export function growTo(buffer: SharedArrayBuffer, bytes: number): void {
  if (bytes > buffer.byteLength) buffer.grow(bytes);
}
