/**
 * Messages as bytes. `node:v8` keeps all that it writes or reads alive until a full collection, so
 * what is sent in every iteration goes as MessagePack: plain objects, arrays and ArrayBuffers.
 */

import { deserialize, serialize } from "node:v8";
import { Decoder, Encoder, ExtensionCodec } from "npm:@msgpack/msgpack@3.1.3";

function isPlain(value: unknown): boolean {
  return Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype;
}

const extensionCodec = new ExtensionCodec();
extensionCodec.register({
  type: 0,
  encode: (value) => value instanceof ArrayBuffer ? new Uint8Array(value) : null,
  decode: (bytes) => bytes.slice().buffer,
});
// The rest is rare: a model's tensors, or an error. Its typed arrays are views of the copy.
extensionCodec.register({
  type: 1,
  encode: (value) => isPlain(value) ? null : serialize(value),
  decode: (bytes) => deserialize(bytes.slice()),
});

const encoder = new Encoder({ extensionCodec, ignoreUndefined: true });
const decoder = new Decoder({ extensionCodec });

/** The bytes last until the next call. An undefined field is left out, and -0 arrives as 0. */
export function pack(message: unknown): Uint8Array {
  return encoder.encodeSharedRef(message);
}

/** The message shares no memory with `bytes`. */
export function unpack(bytes: Uint8Array): unknown {
  return decoder.decode(bytes);
}
