/** The inside of a `HalfThread`. Its first message is the counts of posted messages. */

import { InputError } from "../../errors.ts";
import { type Answer, LocalHalf, type Method, POSTED } from "./thread.ts";

type Request = MessageEvent<{ method: Method; args: [] }>;

const parent = self as unknown as Pick<Worker, "onmessage" | "postMessage">;
const half = new LocalHalf();

parent.onmessage = ({ data: posted }: MessageEvent<Int32Array>): void => {
  const isCalled = (): boolean => Atomics.load(posted, POSTED.calls) !== posted[POSTED.answers];
  parent.onmessage = async ({ data: { method, args } }: Request): Promise<void> => {
    const answer = await half.call(method, ...args).then(
      (value): Answer => ({ value }),
      (error): Answer => ({ error, isInputError: error instanceof InputError }),
    );
    parent.postMessage(answer);
    Atomics.add(posted, POSTED.answers, 1);
    await half.fillWait(isCalled);
  };
};
