/** Reuses bind groups. In Deno, making one costs several times as much as the rest of a dispatch. */

import { hash } from "../random.ts";

/** The size at which the cache is emptied: shapes change over a run, and old groups go unused. */
const MAX_KEPT = 2 ** 13;

export type Resource = Required<GPUBufferBinding>;

/** The bindings of one `@group` of a pipeline. */
export interface GroupLayout {
  layout: GPUBindGroupLayout;
  bindings: readonly number[];
}

export class BindGroups {
  /**
   * The cache, keyed by a hash: building a string key would take as long as the rest of a launch.
   */
  readonly #kept = new Map<number, { key: number[]; group: GPUBindGroup }>();
  readonly #layouts = new Map<string, GroupLayout>();
  readonly #ids = new WeakMap<object, number>();
  #idCount = 0;

  constructor(private readonly gpu: GPUDevice) {}

  /** The layout for these entries. Pipelines with equal entries share it, and so their groups. */
  findOrCreateLayout(entries: GPUBindGroupLayoutEntry[]): GroupLayout {
    const key = JSON.stringify(entries), known = this.#layouts.get(key);
    if (known) return known;
    const bindings = entries.map(({ binding }) => binding);
    const made = { layout: this.gpu.createBindGroupLayout({ entries }), bindings };
    this.#layouts.set(key, made);
    return made;
  }

  /** `resources` are in the order of the layout's bindings. */
  get({ layout, bindings }: GroupLayout, resources: readonly Resource[]): GPUBindGroup {
    const key = [this.#assignId(layout)];
    for (const { buffer, offset, size } of resources) {
      key.push(this.#assignId(buffer), offset, size);
    }
    const digest = hash(...key), kept = this.#kept.get(digest);
    if (kept?.key.every((value, index) => value === key[index])) return kept.group;

    if (this.#kept.size === MAX_KEPT) this.#kept.clear();
    const entries = resources.map((resource, index) => ({ binding: bindings[index], resource }));
    const group = this.gpu.createBindGroup({ layout, entries });
    this.#kept.set(digest, { key, group });
    return group;
  }

  #assignId(object: object): number {
    let id = this.#ids.get(object);
    if (id === undefined) this.#ids.set(object, id = this.#idCount++);
    return id;
  }
}
