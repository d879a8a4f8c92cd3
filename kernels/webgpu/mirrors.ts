/**
 * Reads arrays through textures, for software adapters.
 *
 * llvmpipe reads a storage texture many times faster than a storage buffer, and copying an array
 * into a texture costs it only a memcpy. So before a dispatch, each read-only array of quads is
 * mirrored in a texture, and the shader is rewritten to read that. Delete this once llvmpipe is as
 * fast with the variant `reads: "buffers"`.
 */

import type { Batch } from "./batch.ts";

/** Quads in a row of a mirror. */
const WIDTH = 2048;
const QUAD_BYTES = 16;
const TEXTURE_TYPE = "texture_storage_2d<rgba32float, read>";

export const MIRROR_LAYOUT: GPUStorageTextureBindingLayout = {
  access: "read-only",
  format: "rgba32float",
};

/** Rewrites the named arrays as textures. An index may hold brackets, but only one level deep. */
export function readingMirrors(code: string, names: readonly string[]): string {
  if (names.length === 0) return code;
  const name = `(${names.join("|")})`;
  const declaration = new RegExp(`var<storage, read> ${name}: array<vec4f>;`, "g");
  const access = new RegExp(String.raw`(?<![\w.])${name}\[((?:[^[\]]|\[[^\]]*\])*)\]`, "g");
  // One function per array, because wgpu cannot pass a storage texture as an argument on OpenGL.
  const mirror = `var $1: ${TEXTURE_TYPE};
    fn $1At(index: u32) -> vec4f {
      return textureLoad($1, vec2u(index % ${WIDTH}u, index / ${WIDTH}u));
    }`;
  return code.replace(access, "$1At($2)").replace(declaration, mirror);
}

export class Mirrors {
  /** One per binding number, as tall as the longest array bound there so far. */
  readonly #mirrors = new Map<number, { texture: GPUTexture; view: GPUTextureView }>();

  constructor(private readonly gpu: GPUDevice, private readonly batch: Batch) {}

  /** A texture with the contents of `source`, until the next call with the same binding. */
  fill(binding: number, { buffer, offset, size }: Required<GPUBufferBinding>): GPUTextureView {
    const quads = size / QUAD_BYTES;
    const [fullRows, rest] = [Math.floor(quads / WIDTH), quads % WIDTH];
    const { texture, view } = this.#mirrorWith(binding, Math.ceil(quads / WIDTH));
    const bytesPerRow = WIDTH * QUAD_BYTES;
    if (fullRows > 0) {
      this.batch.copyToTexture({ buffer, offset, bytesPerRow }, { texture }, [WIDTH, fullRows]);
    }
    if (rest > 0) {
      const lastRow = { buffer, offset: offset + fullRows * bytesPerRow };
      this.batch.copyToTexture(lastRow, { texture, origin: [0, fullRows] }, [rest, 1]);
    }
    return view;
  }

  #mirrorWith(binding: number, rows: number): { texture: GPUTexture; view: GPUTextureView } {
    const known = this.#mirrors.get(binding);
    if (known && known.texture.height >= rows) return known;
    if (known) {
      this.batch.submit();
      known.texture.destroy();
    }
    const texture = this.gpu.createTexture({
      size: [WIDTH, 2 ** Math.ceil(Math.log2(rows))],
      format: MIRROR_LAYOUT.format,
      usage: GPUTextureUsage.STORAGE_BINDING | GPUTextureUsage.COPY_DST,
    });
    const mirror = { texture, view: texture.createView() };
    this.#mirrors.set(binding, mirror);
    return mirror;
  }
}
