/** The paper's generator: carve a room, put the boxes on their targets, and pull them away. */

import { InputError } from "../../util/errors.ts";
import type { Random } from "../environment.ts";
import { ascending, connected, type Level, type Move, positionKey, Room } from "./level.ts";
import { Solver } from "./solver.ts";
import { isHeldOut } from "./split.ts";

export interface Recipe {
  width: number;
  height: number;
  boxes: number;
  /** Bounds on the length of the shortest solution. */
  minMoves: number;
  maxMoves: number;
}

/** The shapes that are carved around a cell, as moves from it: two bars, two corners, a block. */
const [UP, DOWN, LEFT, RIGHT] = [0, 1, 2, 3];
const STAMPS = [
  [[LEFT], [RIGHT]],
  [[UP], [DOWN]],
  [[LEFT], [DOWN]],
  [[RIGHT], [DOWN]],
  [[LEFT], [DOWN], [DOWN, LEFT]],
];
const TURN_CHANCE = 0.35;
const MAX_PULL_DEPTH = 100;
/** The most positions in a backward search: a tenth of gym-sokoban's. A 6×6 room has fewer. */
const MAX_PULL_POSITIONS = 30_000;
const SOLVER_BUDGET = 20_000;
/** The most positions to look at for one level, which takes a second or two. */
const MAX_EFFORT = 3_000_000;

/** A level on the given side of the split. */
export function generate(recipe: Recipe, random: Random, heldOut: boolean): Level {
  const { width, height, boxes, minMoves, maxMoves } = recipe;
  for (let effort = 0; effort < MAX_EFFORT; effort += width * height) {
    const solved = furnish(recipe, random);
    if (!solved) continue;
    const { pulled, positions } = pullAway(solved);
    effort += positions * boxes / 2;
    if (!pulled) continue;
    const level = wander(pulled, random);
    if (isHeldOut(level) !== heldOut) continue;

    const solver = new Solver(level.room);
    const within = (maxMoves: number): ReturnType<Solver["solve"]> => {
      const verdict = solver.solve(level.start, { budget: SOLVER_BUDGET, maxMoves });
      if (verdict === "unknown") effort += SOLVER_BUDGET * boxes;
      return verdict;
    };
    if (within(minMoves - 1) !== "none") continue;
    const solution = level.solution.length <= maxMoves ? level.solution : within(maxMoves);
    if (typeof solution !== "string") return { ...level, solution };
  }
  throw new InputError(
    `found no ${heldOut ? "held-out" : "training"} level of ${width}×${height} cells with ` +
      `${boxes} boxes and a shortest solution of ${minMoves} to ${maxMoves} moves: ` +
      "change env.width, env.height, env.boxes, env.minMoves or env.maxMoves",
  );
}

function carve({ width, height }: Recipe, random: Random): Uint8Array {
  const floor = new Uint8Array(width * height), steps = [-width, width, -1, 1];
  const isInside = (cell: number): boolean =>
    cell > width && cell < width * (height - 1) && cell % width > 0 && cell % width < width - 1;
  // As in gym-sokoban, the start may be on the far border, which favours that side a little.
  const draw = (side: number): number => Math.min(1 + random.int(side - 1), side - 2);
  let cell = draw(height) * width + draw(width), step = random.pick(steps);
  for (let left = Math.floor(1.7 * (width + height)); left > 0; left--) {
    if (random.float() < TURN_CHANCE) step = random.pick(steps);
    if (isInside(cell + step)) cell += step;
    floor[cell] = 1;
    for (const path of random.pick(STAMPS)) {
      const stamped = path.reduce((at, move) => at + steps[move], cell);
      if (isInside(stamped)) floor[stamped] = 1;
    }
  }
  return connected(width, floor, cell);
}

/** A room with every box on its target, or undefined if too little floor was carved. */
function furnish(recipe: Recipe, random: Random): Level | undefined {
  const floor = carve(recipe, random), free = [...floor.keys()].filter((cell) => floor[cell]);
  if (free.length <= recipe.boxes + 1) return undefined;
  const take = (): number => free.splice(random.int(free.length), 1)[0];
  const player = take(), boxes = ascending(Array.from({ length: recipe.boxes }, take));
  return { room: new Room(recipe.width, floor, boxes), start: { player, boxes } };
}

/**
 * Plays backwards, depth first. Of the positions with every target bare, it keeps the one with the
 * highest product of changes of the pulled box and distance of the boxes from their own targets.
 */
function pullAway({ room, start }: Level): { pulled?: Required<Level>; positions: number } {
  const seen = new Set<string>(), undo: Move[] = [];
  let pulled: Required<Level> | undefined, best = 0;

  // Here `boxes[i]` is the box of `room.targets[i]`.
  const visit = (player: number, boxes: readonly number[], last: number, changes: number): void => {
    if (undo.length + 1 >= MAX_PULL_DEPTH || seen.size >= MAX_PULL_POSITIONS) return;
    const position = { player, boxes: boxes.length > 1 ? ascending(boxes) : boxes };
    if (seen.size === seen.add(positionKey(position)).size) return;
    const score = changes *
      boxes.reduce((sum, box, i) => sum + room.distance(box, room.targets[i]), 0);
    if (score > best && room.placed([player, ...boxes]) === 0) {
      best = score;
      pulled = { room, start: position, solution: undo.toReversed() };
    }
    for (let move = 0; move < 4; move++) {
      const step = room.steps[move];
      if (!room.isFree(player + step, boxes)) continue;
      const box = boxes.indexOf(player - step);
      undo.push(move ^ 1);
      if (box < 0) visit(player + step, boxes, last, changes);
      else visit(player + step, boxes.with(box, player), box, changes + Number(box !== last));
      undo.pop();
    }
  };
  visit(start.player, start.boxes, -1, 0);
  return { pulled, positions: seen.size };
}

/** Sometimes walks the player up to three cells, so that the first move is not always a push. */
function wander(level: Required<Level>, random: Random): Required<Level> {
  const { room, start: { player, boxes } } = level;
  const isOnePushAway = boxes.length === 1 && room.distance(boxes[0], room.targets[0]) === 1;
  const trail = [player], solution = [...level.solution];
  for (let chance = isOnePushAway ? 0.8 : 0.5; trail.length <= 3; chance = 0.5) {
    const open = [UP, DOWN, LEFT, RIGHT].filter((move) =>
      room.isFree(trail[0] + room.steps[move], [...boxes, ...trail])
    );
    if (open.length === 0 || random.float() >= chance) break;
    const move = random.pick(open);
    trail.unshift(trail[0] + room.steps[move]);
    solution.unshift(move ^ 1);
  }
  return { room, start: { player: trail[0], boxes }, solution };
}
