/** A measurement of a GPU's free memory, which WebGPU does not report. */

/** The first pieces are at most this large. Every adapter allows such a buffer. */
const LARGEST_PIECE_BYTES = 2 ** 28;
/** The result is right to about this share of what was wanted. */
const PRECISION = 1 / 256;

/**
 * Allocates buffers until they reach `wanted` bytes or even a small one is refused, frees them, and
 * returns their total size. Deno refuses an allocation before the card is full enough to be lost.
 */
export async function probeFreeBytes(gpu: GPUDevice, wanted: number): Promise<number> {
  const buffers: GPUBuffer[] = [];
  let total = 0, piece = Math.min(LARGEST_PIECE_BYTES, wanted);
  const smallest = Math.min(piece, Math.max(256, PRECISION * wanted));
  while (total < wanted && piece >= smallest) {
    const size = 4 * Math.ceil(Math.min(piece, wanted - total) / 4);
    gpu.pushErrorScope("out-of-memory");
    buffers.push(gpu.createBuffer({ size, usage: GPUBufferUsage.STORAGE }));
    if (await gpu.popErrorScope()) piece = size / 2;
    else total += size;
  }
  for (const buffer of buffers) buffer.destroy();
  await gpu.queue.onSubmittedWorkDone();
  return total;
}
