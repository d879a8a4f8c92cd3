/**
 * Dawn, Chrome's WebGPU, as a second stack for tests. Its compiler, Tint, checks rules that Deno's
 * does not. It runs on the SwiftShader that comes with Chromium, and is loaded only if that is there.
 */

import { existsSync } from "node:fs";
import { join } from "node:path";

/** A variable, so that Deno downloads Dawn only when a test needs it. */
const DAWN = "npm:webgpu@0.6.2";
export const CHROMIUM_FOLDER = Deno.env.get("REMATCH_CHROMIUM_FOLDER") ?? "/usr/lib/chromium";
const SWIFTSHADER = join(CHROMIUM_FOLDER, "vk_swiftshader_icd.json");

/** Dawn's instances. One that is collected takes its devices with it. */
const instances = new Map<string, GPU>();

/** Runs `action` while SwiftShader is the only driver that Vulkan's loader finds. */
async function withSwiftShader<T>(action: () => Promise<T>): Promise<T> {
  using restore = new DisposableStack();
  // Mesa's layer for choosing a device prints errors where there is no display.
  const variables = { VK_ICD_FILENAMES: SWIFTSHADER, NODEVICE_SELECT: "1" };
  for (const [name, value] of Object.entries(variables)) {
    const saved = Deno.env.get(name);
    restore.defer(() => saved === undefined ? Deno.env.delete(name) : Deno.env.set(name, saved));
    Deno.env.set(name, value);
  }
  return await action();
}

/**
 * An adapter whose devices have WebGPU's default limits, whatever is asked. The `null` backend
 * validates and compiles, and runs nothing.
 */
export async function requestDawnAdapter(
  backend: "vulkan" | "null" = "vulkan",
): Promise<GPUAdapter> {
  const { create } = await import(DAWN) as { create(options: string[]): GPU };
  const adapter = await withSwiftShader(() => {
    if (!instances.has(backend)) instances.set(backend, create([`backend=${backend}`]));
    return instances.get(backend)!.requestAdapter();
  });
  if (!adapter) throw new Error(`Dawn found no driver at ${SWIFTSHADER}. Install chromium.`);
  const requestDevice = adapter.requestDevice.bind(adapter);
  adapter.requestDevice = (descriptor) => requestDevice({ ...descriptor, requiredLimits: {} });
  return adapter;
}

/** A test that needs Dawn. Without SwiftShader it is skipped, except in CI, where it fails. */
export function testOnDawn(name: string, test: () => Promise<void>): void {
  const ignore = !existsSync(SWIFTSHADER) && Deno.env.get("CI") !== "true";
  const note = ignore ? ": skipped, Chromium's SwiftShader is not installed" : "";
  Deno.test({ name: `${name} [dawn${note}]`, ignore, fn: test });
}
