/** The inside of a `HalfThread`. */

import { InputError } from "../../errors.ts";
import { pulse } from "../watchdog.ts";
import { type Board, FAR, Half } from "./half.ts";
import { Line, type LineEnd } from "./line.ts";
import { type Answer, call, type Request } from "./thread.ts";

const parent = self as unknown as Pick<Worker, "onmessage" | "postMessage">;

parent.onmessage = async (
  { data: [end, board] }: MessageEvent<[LineEnd, Board]>,
): Promise<void> => {
  const line = new Line<Answer, Request>(end), half = new Half(board, FAR);
  parent.postMessage(pulse);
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
};
