/** The inside of a `HalfThread`. */

import { InputError, messageOf } from "../../errors.ts";
import { Guest } from "../../kernels/cpu/guest.ts";
import { pulse } from "../watchdog.ts";
import { FAR, Half } from "./half.ts";
import { Line } from "./line.ts";
import { type Answer, call, type Greeting, type Opening, type Request } from "./thread.ts";

const parent = self as unknown as Pick<Worker, "onmessage"> & {
  postMessage(greeting: Greeting): void;
};

async function serve(half: Half, line: Line<Answer, Request>): Promise<void> {
  for (;;) {
    const request = await line.receive(() => half.prepare());
    try {
      line.send({ value: await call(half, request) });
    } catch (error) {
      line.send(
        error instanceof InputError ? { refusal: error.message } : { error: error ?? null },
      );
    }
    if (request.method === "close") return;
  }
}

parent.onmessage = async ({ data }: MessageEvent<Opening>): Promise<void> => {
  const { end, board, config, threads, invitation } = data, half = new Half(board, FAR);
  const line = new Line<Answer, Request>(end, new Guest(invitation));
  try {
    parent.postMessage({ pulse, invitation: await half.open(config, threads) });
  } catch (error) {
    await half.close();
    return parent.postMessage({ failure: messageOf(error) });
  }
  await serve(half, line);
};
