/** The inside of a `HalfThread`. */

import { InputError } from "../../errors.ts";
import { type Board, FAR, Half } from "./half.ts";
import { Line, type LineEnd } from "./line.ts";
import { type Answer, call, type Request } from "./thread.ts";

const parent = self as unknown as Pick<Worker, "onmessage">;

parent.onmessage = async (
  { data: [end, board] }: MessageEvent<[LineEnd, Board]>,
): Promise<void> => {
  const line = new Line<Answer, Request>(end), half = new Half(board, FAR);
  for (;;) {
    const request = await line.receive(() => half.prepare());
    try {
      const value = await call(half, request);
      if (request.method === "close") return self.close();
      line.send({ value });
    } catch (error) {
      line.send({ error, isInputError: error instanceof InputError });
    }
  }
};
