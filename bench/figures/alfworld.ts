/**
 * Times the same random commands here and in the `alfworld` package's engine, in processor seconds.
 * Loading a game is left out on both sides, and our games are new, so no step comes from a cache.
 *
 *     REMATCH_PYTHON=… deno run -A bench/figures/alfworld.ts DATA
 */

import process from "node:process";
import { findGames, TASK_TYPES } from "../../envs/alfworld/catalogue.ts";
import { compileGame, type Game } from "../../envs/alfworld/game.ts";
import { readGameFile } from "../../envs/alfworld/game_file.ts";
import { sum } from "../../envs/numbers.ts";
import { RandomStream } from "../../kernels/random.ts";
import { runOracle } from "../../tests/support/oracle.ts";

const GAMES = 8, STEPS = 50;

interface Replay {
  seconds: number;
  frames: { text: string }[];
}

async function load(path: string): Promise<Game> {
  return compileGame(await readGameFile(path), path);
}

function randomCommands(game: Game, random: RandomStream): string[] {
  let position = game.start;
  return Array.from({ length: STEPS }, () => {
    const command = random.pick(position.commands);
    position = game.step(position, command);
    return command;
  });
}

/** Each step yields what the peer's does: the text, the admissible commands and whether it won. */
function replay(game: Game, commands: readonly string[]): Replay {
  const before = process.cpuUsage();
  let position = game.start;
  const frames = commands.map((command) => {
    position = game.step(position, command);
    return { text: position.text, commands: position.commands, won: position.won };
  });
  const { user, system } = process.cpuUsage(before);
  return { seconds: (user + system) / 1e6, frames };
}

if (Deno.args.length !== 1) throw new Error("usage: bench/figures/alfworld.ts DATA");
const selection = { split: "valid_unseen", trainSplits: [], taskTypes: TASK_TYPES };
const { evaluation: paths } = await findGames(Deno.args[0], selection);
const games: { path: string; commands: string[] }[] = [], ours: Replay[] = [];
for (let index = 0; index < GAMES; index++) {
  const path = paths[Math.floor(index * paths.length / GAMES)];
  games.push({ path, commands: randomCommands(await load(path), new RandomStream(index)) });
}
for (const { path, commands } of games) ours.push(replay(await load(path), commands));
const theirs = await runOracle("alfworld_engine.py", { games, hurry: false }) as Replay[];

ours.forEach(({ frames }, game) => {
  // The peer's frames begin with the opening.
  const differs = frames.some(({ text }, step) => text !== theirs[game].frames[step + 1].text);
  if (differs) throw new Error(`the engines disagree in ${games[game].path}`);
});
const [here, there] = [ours, theirs].map((side) =>
  1000 * sum(side.map(({ seconds }) => seconds)) / (GAMES * STEPS)
);
console.log(`${GAMES} games of ${STEPS} steps, in milliseconds a step`);
console.log(`Rematch ${here.toFixed(3)}, alfworld ${there.toFixed(1)}`);
console.log(`ratio ${(there / here).toFixed(0)}`);
