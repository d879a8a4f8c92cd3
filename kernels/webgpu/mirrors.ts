/**
 * Reads arrays through textures, for software adapters.
 *
 * llvmpipe reads a storage texture many times faster than a storage buffer, and copying an array
 * into a texture costs it only a memcpy. So before a dispatch, each read-only array of quads is
 * mirrored in a texture, and the shader is rewritten to read that. Delete this once llvmpipe is as
 * fast with the variant `reads: "buffers"`.
 */

import type { Batch } from "./batch.ts";
import type { Device } from "./device.ts";

/**
 * The longest mirror. To save memory, a longer array is cut into pieces or read from its buffer.
 */
export const MAX_MIRROR_WORDS = 2 ** 22;

/** Quads in a row of a mirror. */
const WIDTH = 2048;
const QUAD_BYTES = 16;
const ROW_BYTES = WIDTH * QUAD_BYTES;
const TEXTURE_TYPE = "texture_storage_2d<rgba32uint, read>";

export const MIRROR_LAYOUT: GPUStorageTextureBindingLayout = {
  access: "read-only",
  format: "rgba32uint",
};

/** Rewrites the named arrays as textures. An index may hold brackets, but only one level deep. */
export function readingMirrors(code: string, names: readonly string[]): string {
  if (names.length === 0) return code;
  const name = `(${names.join("|")})`;
  const declaration = new RegExp(`var<storage, read> ${name}: array<(vec4[fu])>;`, "g");
  const access = new RegExp(String.raw`(?<![\w.])${name}\[((?:[^[\]]|\[[^\]]*\])*)\]`, "g");
  // One function per array, because wgpu cannot pass a storage texture as an argument on OpenGL.
  const mirror = `var $1: ${TEXTURE_TYPE};
    fn $1At(index: u32) -> $2 {
      return bitcast<$2>(textureLoad($1, vec2u(index % ${WIDTH}u, index / ${WIDTH}u)));
    }`;
  return code.replace(access, "$1At($2)").replace(declaration, mirror);
}

interface Mirror {
  texture: GPUTexture;
  view: GPUTextureView;
  rows: number;
}

export class Mirrors {
  /** The textures, shortest first. There are only as many as one dispatch has needed. */
  readonly #mirrors: Mirror[] = [];

  constructor(private readonly device: Device, private readonly batch: Batch) {}

  /** A texture with the contents of `source`, for one dispatch, whose textures are `taken`. */
  fill(
    { buffer, offset, size }: Required<GPUBufferBinding>,
    taken: GPUTexture[],
  ): GPUTextureView {
    const quads = size / QUAD_BYTES;
    const [fullRows, rest] = [Math.floor(quads / WIDTH), quads % WIDTH];
    const { texture, view } = this.#mirrorWith(Math.ceil(quads / WIDTH), taken);
    taken.push(texture);
    const bytesPerRow = ROW_BYTES;
    if (fullRows > 0) {
      this.batch.copyToTexture({ buffer, offset, bytesPerRow }, { texture }, [WIDTH, fullRows]);
    }
    if (rest > 0) {
      const lastRow = { buffer, offset: offset + fullRows * bytesPerRow };
      this.batch.copyToTexture(lastRow, { texture, origin: [0, fullRows] }, [rest, 1]);
    }
    return view;
  }

  /** The shortest free mirror that is long enough, or else one in place of the longest. */
  #mirrorWith(wanted: number, taken: GPUTexture[]): Mirror {
    const free = this.#mirrors.filter(({ texture }) => !taken.includes(texture));
    const fitting = free.find(({ rows }) => rows >= wanted);
    if (fitting) return fitting;
    const longest = free.at(-1);
    if (longest) {
      this.batch.submit();
      longest.texture.destroy();
      this.device.hold(-longest.rows * ROW_BYTES);
      this.#mirrors.splice(this.#mirrors.indexOf(longest), 1);
    }

    const step = Math.ceil(2 ** Math.ceil(Math.log2(wanted)) / 8);
    // llvmpipe compiles a shader again for each texture whose height is or is not a power of two.
    const rows = Math.max(3, Math.ceil(wanted / step) * step | 1);
    const texture = this.device.gpu.createTexture({
      size: [WIDTH, rows],
      format: MIRROR_LAYOUT.format,
      usage: GPUTextureUsage.STORAGE_BINDING | GPUTextureUsage.COPY_DST,
    });
    this.device.hold(rows * ROW_BYTES);
    const mirror = { texture, view: texture.createView(), rows };
    this.#mirrors.push(mirror);
    this.#mirrors.sort((one, other) => one.rows - other.rows);
    return mirror;
  }
}
