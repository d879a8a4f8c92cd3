/** Unpacks a zip archive as plain files inside one folder, whatever its entries claim. */

import { dirname, join } from "node:path";
import { type FileEntry, Reader, ZipReader } from "npm:@zip.js/zip.js@2.25.1";
import { InputError, messageOf } from "../../util/errors.ts";

export interface UnzipOptions {
  /** Where an entry goes, from the folder. Undefined leaves it out. */
  place: (name: string) => string | undefined;
  maxFiles: number;
  /** Of all files, unpacked. */
  maxBytes: number;
  onProgress?: (done: number, total: number) => void;
  signal?: AbortSignal;
}

/** Reads parts on demand, so that the archive is never in memory. */
class FileReader extends Reader<null> {
  constructor(private readonly file: Deno.FsFile) {
    super(null);
    this.size = file.statSync().size;
  }

  override readUint8Array(offset: number, length: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(Math.max(0, Math.min(length, this.size - offset)));
    this.file.seekSync(offset, Deno.SeekMode.Start);
    for (let done = 0; done < bytes.length;) {
      done += this.file.readSync(bytes.subarray(done)) ?? bytes.length;
    }
    return Promise.resolve(bytes);
  }
}

function checkEntry({ filename, externalFileAttributes }: FileEntry): void {
  if (/[\\:\0]/.test(filename) || filename.split("/").some((part) => /^[. ]*$/.test(part))) {
    throw new Error(`the name ${JSON.stringify(filename)} could lead out of the folder`);
  }
  const unixType = externalFileAttributes >>> 28;
  if (unixType !== 0 && unixType !== 8) throw new Error(`${filename} is a link or a device`);
}

export async function unzip(archive: string, folder: string, options: UnzipOptions): Promise<void> {
  const { place, maxFiles, maxBytes, onProgress, signal } = options;
  try {
    using file = await Deno.open(archive);
    const zip = new ZipReader(new FileReader(file), { useWebWorkers: false, checkSignature: true });
    const wanted: { entry: FileEntry; path: string }[] = [];
    let files = 0, bytes = 0;
    for await (const entry of zip.getEntriesGenerator()) {
      if (entry.directory) continue;
      checkEntry(entry);
      if (++files > maxFiles || (bytes += entry.uncompressedSize) > maxBytes) {
        throw new Error(`it holds more than the limit of ${maxFiles} files or ${maxBytes} bytes`);
      }
      const path = place(entry.filename);
      if (path !== undefined) wanted.push({ entry, path: join(folder, path) });
    }
    if (wanted.length === 0) throw new Error("it holds none of the expected files");
    for (const [index, { entry, path }] of wanted.entries()) {
      signal?.throwIfAborted();
      await extract(entry, path);
      onProgress?.(index + 1, wanted.length);
    }
  } catch (error) {
    signal?.throwIfAborted();
    throw new InputError(`cannot unpack ${archive}: ${messageOf(error)}`, { cause: error });
  }
}

async function extract(entry: FileEntry, path: string): Promise<void> {
  Deno.mkdirSync(dirname(path), { recursive: true });
  using file = Deno.openSync(path, { createNew: true, write: true });
  let room = entry.uncompressedSize;
  await entry.getData(
    new WritableStream<Uint8Array>({
      write(bytes): void {
        if ((room -= bytes.length) < 0) throw new Error(`${entry.filename} is larger than it says`);
        while (bytes.length > 0) bytes = bytes.subarray(file.writeSync(bytes));
      },
    }),
  );
}
