/** The inside of a `StationThread`. */

import { messageOf } from "../../../util/errors.ts";
import { Station } from "./station.ts";
import type { Answer, Request } from "./thread.ts";

const parent = self as unknown as Pick<Worker, "onmessage" | "postMessage">;
let station: Station | undefined;

async function answer(request: Request): Promise<Answer> {
  switch (request.kind) {
    case "open":
      station = await Station.open(request.brief, request.model, request.own);
      return { value: station.facts };
    case "work":
      return { value: await station!.work(request.job, request.delivery) };
    case "close":
      return { value: await station?.[Symbol.asyncDispose]() };
  }
}

parent.onmessage = async ({ data }: MessageEvent<Request>): Promise<void> => {
  const reply = await answer(data).catch((error): Answer => ({ error: messageOf(error) }));
  const value = "value" in reply && reply.value;
  parent.postMessage(reply, value instanceof Uint8Array ? [value.buffer as ArrayBuffer] : []);
};
