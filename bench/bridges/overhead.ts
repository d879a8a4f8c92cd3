/**
 * The CPU time of steps through the Python bridge, in both processes, against a plain Python loop
 * that plays the same episodes. It reads /proc, so it needs Linux.
 *
 *     deno run -A bench/bridges/overhead.ts [--batch 128] [--rounds 5] [LIBRARY:GAME]…
 */

import assert from "node:assert/strict";
import { globSync } from "node:fs";
import process from "node:process";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { parseArgs } from "node:util";
import type { Environment, Turn } from "../../envs/environment.ts";
import { closing, type EnvironmentSpec, loadEnvironment } from "../../envs/registry.ts";
import { RandomStream } from "../../kernels/random.ts";
import { pythonCommand } from "./python.ts";

interface Work {
  steps: number;
  reward: number;
  seconds: number;
}

const GUESSES = Array.from({ length: 20 }, (_, index) => `[${index + 1}]`);

/** Each game with a number of episodes that makes some thousand steps. */
const GAMES: [EnvironmentSpec, episodes: number][] = [
  [{ name: "openspiel:leduc_poker" }, 1024],
  [{ name: "openspiel:connect_four" }, 256],
  [{ name: "openspiel:backgammon" }, 128],
  [{ name: "textarena:GuessTheNumber-v0", actions: GUESSES }, 512],
  [{ name: "textarena:TicTacToe-v0" }, 512],
  [{ name: "gym:FrozenLake-v1" }, 512],
  [{ name: "gym:CartPole-v1" }, 128],
  [{ name: "gym:Blackjack-v1" }, 1024],
];

function listChildren(): string[] {
  return globSync("/proc/self/task/*/children")
    .flatMap((file) => Deno.readTextFileSync(file).match(/\d+/g) ?? []);
}

/** The CPU time of this process and one child. */
function cpuSeconds(child: string): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6 + parseInt(Deno.readTextFileSync(`/proc/${child}/schedstat`)) / 1e9;
}

async function playThroughBridge(
  env: Environment,
  child: string,
  episodes: number,
  batch: number,
): Promise<Work> {
  const random = new RandomStream(0), start = cpuSeconds(child);
  let steps = 0, reward = 0, started = 0;
  const playEpisode = async (instance: number): Promise<void> => {
    let step = 0;
    const act = ({ actions }: Turn): string => actions[(instance + (step++) ** 2) % actions.length];
    const opponent = (turn: Turn): Promise<string> => Promise.resolve(act(turn));
    const play = env.play({
      instance,
      attempt: 1,
      random,
      dice: random,
      text: "full",
      seat: "first",
      opponent,
    });
    for (let result = await play.next();; result = await play.next(act(result.value))) {
      reward += result.value.reward ?? 0;
      if (result.done) break;
    }
    steps += step;
  };
  await Promise.all(Array.from({ length: batch }, async () => {
    while (started < episodes) await playEpisode(started++);
  }));
  return { steps, reward, seconds: cpuSeconds(child) - start };
}

const { values, positionals } = parseArgs({
  args: Deno.args,
  allowPositionals: true,
  options: { batch: { type: "string", default: "128" }, rounds: { type: "string", default: "5" } },
});

console.log("game | library, µs a step | bridge | ratio");
for (const [spec, episodes] of GAMES) {
  if (positionals.length > 0 && !positionals.includes(spec.name)) continue;
  const env = await loadEnvironment(spec), [child] = listChildren();
  await using _owner = closing(env);
  await using plain = pythonCommand("plain_loop.py", [
    JSON.stringify(spec),
    `${episodes}`,
    values.batch,
  ], "piped").spawn();
  const requests = plain.stdin.getWriter();
  const replies = createInterface(Readable.from(plain.stdout))[Symbol.asyncIterator]();

  // The two take turns, so that both meet the same load. The first round warms them up.
  const rounds: { library: Work; bridge: Work; ratio: number }[] = [];
  for (let round = 0; round <= Number(values.rounds); round++) {
    await requests.write(new TextEncoder().encode("\n"));
    const library: Work = JSON.parse((await replies.next()).value!);
    const bridge = await playThroughBridge(env, child, episodes, Number(values.batch));
    assert.equal(bridge.steps, library.steps);
    assert.equal(bridge.reward.toFixed(6), library.reward.toFixed(6));
    if (round > 0) rounds.push({ library, bridge, ratio: bridge.seconds / library.seconds });
  }
  const { library, bridge, ratio } = rounds.sort((a, b) => a.ratio - b.ratio)[rounds.length >> 1];
  const perStep = ({ seconds, steps }: Work): string => (1e6 * seconds / steps).toFixed(1);
  console.log([spec.name, perStep(library), perStep(bridge), ratio.toFixed(2)].join(" | "));
}
