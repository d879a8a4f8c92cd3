/** The inside of a `ReplicaThread`. */

import { InputError, messageOf } from "../../util/errors.ts";
import { holdSecrets, redactErrors } from "../../util/secrets.ts";
import { currentStep } from "../../util/watchdog.ts";
import { openBuiltinReplica } from "./builtin_replica.ts";
import type { Replica } from "./replica.ts";
import type { ReplicaInfo, Reply, Request } from "./thread.ts";

const parent = self as unknown as Pick<Worker, "onmessage"> & { postMessage(reply: Reply): void };
const closing = new AbortController();
let replica: Replica | undefined, lastRequest = Promise.resolve();
const warn = (warning: string): void => parent.postMessage({ warning });

async function serve(request: Request): Promise<unknown> {
  if (request.kind === "run") return await replica!.runAt(request.weights, request.tasks);
  if (request.kind === "close") return await replica?.[Symbol.asyncDispose]();
  const { spec, secrets } = request;
  holdSecrets(secrets);
  replica = "manifest" in spec
    ? await (await import("./nats/replica.ts")).openClusterReplica(spec, closing.signal, warn)
    : await openBuiltinReplica(spec, closing.signal);
  const { backend: { name, device }, flat, shapes } = replica.weights;
  return {
    device: `${name} (${device})`,
    weights: flat.length,
    shapes,
    currentStep,
  } satisfies ReplicaInfo;
}

parent.onmessage = ({ data }: MessageEvent<Request>): void => {
  if (data.kind === "close") closing.abort();
  lastRequest = lastRequest
    .then(async () => parent.postMessage({ value: await redactErrors(() => serve(data)) }))
    .catch((error) => {
      const isInputError = error instanceof InputError;
      parent.postMessage({ message: messageOf(error), isInputError, stack: error?.stack });
    });
};
