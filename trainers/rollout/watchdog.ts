/** Notices a step that never ends. */

/** Counting ticks, not time, keeps a busy or sleeping machine from looking like a hang. */
const TICKS = 4;

export const PULSE = { call: 0, instance: 1, step: 2, seconds: 3 };
/** The call that this thread is blocked in, or 0, for another thread to watch. */
export const pulse: Uint32Array = new Uint32Array(new SharedArrayBuffer(16));
let calls = 0;

/** Tells of a step that loops for ever in the thread whose pulse is `other`. */
export function watchPulse(other: Uint32Array, onHang: (message: string) => void): Disposable {
  let seen = 0, seconds = 0;
  const timer = setInterval(() => {
    const call = Atomics.load(other, PULSE.call);
    seconds = call !== 0 && call === seen ? seconds + 1 : 0;
    seen = call;
    if (seconds <= other[PULSE.seconds]) return;
    onHang(`the environment hangs at instance ${other[PULSE.instance]}, step ${other[PULSE.step]}`);
  }, 1000);
  return { [Symbol.dispose]: (): void => clearInterval(timer) };
}

/** By time limit. A batch's attempts share a timer, as Deno's are costly to make. */
const clocks = new Map<number, { timer: ReturnType<typeof setInterval>; dogs: Set<Watchdog> }>();

/** Times a step's waits itself, and shows its synchronous start in `pulse`. */
export class Watchdog implements Disposable {
  /** Resolves once a step has taken too long. */
  readonly alarm: Promise<void>;
  readonly #ring: () => void;
  /** Since the step began; negative between steps. */
  #ticks = -1;

  constructor(private readonly seconds: number) {
    const { promise, resolve } = Promise.withResolvers<void>();
    this.alarm = promise;
    this.#ring = resolve;
    if (!clocks.has(seconds)) {
      const dogs = new Set<Watchdog>(), period = Math.min(seconds * 1000 / TICKS, 2 ** 31 - 1);
      const timer = setInterval(() => dogs.forEach((dog) => dog.#tick()), period);
      clocks.set(seconds, { timer, dogs });
    }
    clocks.get(seconds)!.dogs.add(this);
  }

  #tick(): void {
    if (this.#ticks >= 0 && this.#ticks++ === TICKS) this.#ring();
  }

  start(): void {
    this.#ticks = 0;
  }

  /** Starts the clock, and calls. */
  enter<T>(call: () => T, instance: number, step: number): T {
    this.start();
    pulse[PULSE.instance] = instance;
    pulse[PULSE.step] = step;
    pulse[PULSE.seconds] = Math.ceil(this.seconds);
    Atomics.store(pulse, PULSE.call, calls = calls % 2 ** 30 + 1);
    try {
      return call();
    } finally {
      Atomics.store(pulse, PULSE.call, 0);
    }
  }

  stop(): void {
    this.#ticks = -1;
  }

  [Symbol.dispose](): void {
    const { timer, dogs } = clocks.get(this.seconds)!;
    dogs.delete(this);
    if (dogs.size > 0) return;
    clearInterval(timer);
    clocks.delete(this.seconds);
  }
}
