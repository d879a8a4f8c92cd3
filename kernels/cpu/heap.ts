import { InputError } from "../../util/errors.ts";
import { askForHugePages, HUGE_PAGE_BYTES } from "./huge_pages.ts";

const PAGE_BYTES = 65536;
const MAX_PAGES = 65536;
/** Blocks start on a cache line, so that threads writing different arrays never share one. */
const LINE_BYTES = 64;
/** All but the first page and a spare one at the end. */
export const HEAP_BYTES = (MAX_PAGES - 2) * PAGE_BYTES;

function blockSize(bytes: number): number {
  return Math.max(1, Math.ceil(bytes / LINE_BYTES)) * LINE_BYTES;
}

/** The shared WebAssembly memory and a first-fit allocator over it. */
export class Heap {
  readonly memory = new WebAssembly.Memory({ initial: 2, maximum: MAX_PAGES, shared: true });
  /** The memory as words. Replaced when it grows. */
  words = new Uint32Array(this.memory.buffer);
  /** Ascending and never adjacent. The module's own tables live in the first page. */
  #gaps = [{ start: PAGE_BYTES, end: PAGE_BYTES + HEAP_BYTES }];

  constructor() {
    // V8 reserves the addresses of a shared memory's maximum at once, as it cannot move.
    askForHugePages(this.memory, MAX_PAGES * PAGE_BYTES);
  }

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

    // Room past the last array lets kernels load whole vectors there, and completes its huge page.
    const pages = this.words.byteLength / PAGE_BYTES;
    const wanted = Math.min(MAX_PAGES, Math.ceil((address + size + HUGE_PAGE_BYTES) / PAGE_BYTES));
    if (wanted > pages) {
      this.memory.grow(wanted - pages);
      this.words = new Uint32Array(this.memory.buffer);
    }
    return address;
  }

  /** The caller keeps the size: a long-lived Map of them would fill V8's old space with its tables. */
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
