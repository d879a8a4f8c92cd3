/** Racing Rematch against peers: the check that all do the same work, and timing them in turn. */

/** One execution of some work. */
export interface Run {
  /** `whole`, and any parts of it. */
  seconds: Record<string, number>;
  /** What both sides must agree on, such as the loss. */
  values: Record<string, number>;
  /** How many tokens its update computed. */
  tokens?: number;
  /** Whether Rematch used bf16 products. */
  isBf16?: boolean;
}

/** Rematch's run, with the record from which a peer repeats it. */
export interface Recorded extends Run {
  work: unknown;
}

export interface Peer {
  /** The first is in f32. */
  readonly settings: readonly string[];
  run(setting: string, work: unknown): Promise<Run>;
}

export interface Pace {
  /** Timed runs of each side. */
  rounds: number;
  /** A side that has taken this many seconds is not run again. */
  patience: number;
}

/** All timed runs of both sides. */
export interface Race {
  ours: Run[];
  peer: Run[];
  /** The peer's fastest. */
  setting: string;
}

/** Relative, or absolute for values under 1. bf16 has 8 bits, and its errors grow layer by layer. */
const TOLERANCES = { f32: 1e-3, bf16: 0.1 };

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b), middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

export function secondsOf(runs: readonly Run[], part = "whole"): number[] {
  return runs.map(({ seconds }) => seconds[part]);
}

/** How many times faster Rematch is, by the medians. */
export function ratioOf({ ours, peer }: Race, part = "whole"): number {
  return median(secondsOf(peer, part)) / median(secondsOf(ours, part));
}

function requireAgreement(ours: Run, theirs: Run, setting: string): void {
  const tolerance = ours.isBf16 || setting.startsWith("bf16") ? TOLERANCES.bf16 : TOLERANCES.f32;
  for (const [name, value] of Object.entries(ours.values)) {
    const other = theirs.values[name];
    if (Math.abs(value - other) <= tolerance * Math.max(1, Math.abs(value))) continue;
    throw new Error(`the peer in ${setting} has a ${name} of ${other}, and Rematch ${value}`);
  }
}

/** Checks each setting on a small piece of work, once to warm it up and once against the clock. */
async function fastestSetting(peer: Peer, trial: Recorded): Promise<string> {
  let best = { setting: peer.settings[0], seconds: Infinity };
  for (const setting of peer.settings) {
    requireAgreement(trial, await peer.run(setting, trial.work), setting);
    const { whole: seconds } = (await peer.run(setting, trial.work)).seconds;
    if (seconds < best.seconds) best = { setting, seconds };
  }
  return best.setting;
}

/** Races each peer at its fastest setting. `ours` does the work, or a small piece of it as a trial. */
export async function race(
  ours: (isTrial: boolean) => Promise<Recorded>,
  peers: readonly Peer[],
  { rounds, patience }: Pace,
): Promise<Race[]> {
  const trial = await ours(true), own: Recorded[] = [], races: Race[] = [];
  for (const peer of peers) {
    races.push({ ours: own, peer: [], setting: await fastestSetting(peer, trial) });
  }
  const goesOn = (runs: readonly Run[]): boolean =>
    secondsOf(runs).reduce((a, b) => a + b, 0) < patience;
  for (let round = 0; round < rounds; round++) {
    if (goesOn(own)) own.push(await ours(false));
    for (const [index, { peer: runs, setting }] of races.entries()) {
      if (!goesOn(runs)) continue;
      runs.push(await peers[index].run(setting, own.at(-1)!.work));
      requireAgreement(own.at(-1)!, runs.at(-1)!, setting);
    }
  }
  return races;
}
