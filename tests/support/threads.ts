/** How many threads that hold a replica start meanwhile. */
export async function countingThreads(work: () => Promise<unknown>) {
  const Original = Worker;
  let count = 0;
  globalThis.Worker = class extends Original {
    constructor(url: string | URL, options?: WorkerOptions) {
      super(url, options);
      count += Number(`${url}`.includes("/workers/thread_main"));
    }
  };
  await work().finally(() => globalThis.Worker = Original);
  return count;
}
