/** The inside of a `HalfThread`. Its first message is the count of its backlog. */

import { InputError } from "../../errors.ts";
import { type Answer, LocalHalf, type Method } from "./thread.ts";

const parent = self as unknown as Pick<Worker, "onmessage" | "postMessage">;
const half = new LocalHalf();

parent.onmessage = ({ data: backlog }: MessageEvent<Int32Array>): void => {
  parent.onmessage = async (
    { data }: MessageEvent<{ method: Method; args: [] }>,
  ): Promise<void> => {
    const answer = await half.call(data.method, ...data.args).then(
      (value): Answer => ({ value }),
      (error): Answer => ({ error, isInputError: error instanceof InputError }),
    );
    parent.postMessage(answer);
    Atomics.sub(backlog, 0, 1);
  };
};
