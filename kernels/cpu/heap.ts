import { InputError } from "../../util/errors.ts";

const PAGE_BYTES = 65536;
const MAX_PAGES = 65536;
/** Blocks start on a cache line, so that threads writing different arrays never share one. */
const LINE_BYTES = 64;
/** The least room past the last array, into which kernels may load whole vectors. */
export const SPARE_BYTES = PAGE_BYTES;
/** The room for arrays: all pages but the first, and the spare one at the end. */
export const HEAP_BYTES = (MAX_PAGES - 2) * PAGE_BYTES;

function blockSize(bytes: number): number {
  return Math.max(1, Math.ceil(bytes / LINE_BYTES)) * LINE_BYTES;
}

/** The shared WebAssembly memory and a first-fit allocator over it. */
export class Heap {
  readonly memory = new WebAssembly.Memory({ initial: 2, maximum: MAX_PAGES, shared: true });
  /** The memory as words. This view is replaced when the memory grows. */
  words = new Uint32Array(this.memory.buffer);
  /** The free ranges, ascending and never adjacent. The first page holds the module's own tables. */
  #gaps = [{ start: PAGE_BYTES, end: PAGE_BYTES + HEAP_BYTES }];

  /** Returns the address of a new block. */
  allocate(bytes: number): number {
    const size = blockSize(bytes);
    const index = this.#gaps.findIndex((gap) => gap.end - gap.start >= size);
    if (index < 0) {
      throw new InputError(
        `the cpu backend is out of memory: WebAssembly ends at 4 GiB and ${bytes} more bytes are ` +
          "needed. Use a smaller batch, or the webgpu backend",
      );
    }
    const gap = this.#gaps[index];
    const address = gap.start;
    gap.start += size;
    if (gap.start === gap.end) this.#gaps.splice(index, 1);

    const pages = this.words.byteLength / PAGE_BYTES;
    const wanted = Math.ceil((address + size + SPARE_BYTES) / PAGE_BYTES);
    if (wanted > pages) {
      this.memory.grow(wanted - pages);
      this.words = new Uint32Array(this.memory.buffer);
    }
    return address;
  }

  /** Frees a block. The caller gives its size, as a Map of sizes would fill V8's old space. */
  release(address: number, bytes: number): void {
    const gaps = this.#gaps, end = address + blockSize(bytes);
    let index = 0;
    while (index < gaps.length && gaps[index].start < address) index++;
    const joinsLast = index > 0 && gaps[index - 1].end === address;
    const joinsNext = index < gaps.length && gaps[index].start === end;
    if (joinsLast) gaps[index - 1].end = joinsNext ? gaps.splice(index, 1)[0].end : end;
    else if (joinsNext) gaps[index].start = address;
    else gaps.splice(index, 0, { start: address, end });
  }
}
