/** Rooms, positions and the one rule of Sokoban. A cell is `row * width + column`. */

export const MOVES = ["up", "down", "left", "right"] as const;

/** An index into `MOVES`. The opposite of `move` is `move ^ 1`. */
export type Move = number;

export const MAX_SIDE = 100;

/** A level's walls and targets, which never change. The outermost cells are walls. */
export class Room {
  readonly height: number;
  /** The number that each move adds to a cell's index. */
  readonly steps: readonly number[];

  constructor(
    readonly width: number,
    /** 1 where a player or a box can stand. */
    readonly floor: Uint8Array,
    readonly targets: readonly number[],
  ) {
    this.height = floor.length / width;
    this.steps = [-width, width, -1, 1];
  }

  row(cell: number): number {
    return Math.floor(cell / this.width);
  }

  column(cell: number): number {
    return cell % this.width;
  }

  /** Counts the moves between two cells, ignoring walls. */
  distance(from: number, to: number): number {
    return Math.abs(this.row(from) - this.row(to)) + Math.abs(this.column(from) - this.column(to));
  }

  isFree(cell: number, boxes: readonly number[]): boolean {
    return this.floor[cell] === 1 && !boxes.includes(cell);
  }

  /** Counts the boxes that are on targets. */
  placed(boxes: readonly number[]): number {
    return boxes.filter((box) => this.targets.includes(box)).length;
  }
}

export interface Position {
  player: number;
  /** The boxes' cells, ascending. A move that pushes nothing keeps the same array object. */
  boxes: readonly number[];
}

export interface Level {
  room: Room;
  start: Position;
  /** One way to solve it, where its maker knows one. */
  solution?: readonly Move[];
}

export function ascending(cells: readonly number[]): number[] {
  return cells.toSorted((a, b) => a - b);
}

/** The position after a move. A blocked move changes nothing. */
export function advance(room: Room, position: Position, move: Move): Position {
  const { boxes } = position, step = room.steps[move], player = position.player + step;
  if (room.isFree(player, boxes)) return { player, boxes };
  if (!room.floor[player] || !room.isFree(player + step, boxes)) return position;
  return { player, boxes: ascending(boxes.map((box) => box === player ? box + step : box)) };
}

export function positionKey({ player, boxes }: Position): string {
  return String.fromCharCode(player, ...boxes);
}

/** The cells that a player could walk to if there were no boxes, as 1s. */
export function connected(width: number, open: Uint8Array, from: number): Uint8Array {
  const reached = new Uint8Array(open.length), queue = [from];
  reached[from] = 1;
  for (const cell of queue) {
    for (const next of [cell - width, cell + width, cell - 1, cell + 1]) {
      if (!open[next] || reached[next]) continue;
      reached[next] = 1;
      queue.push(next);
    }
  }
  return reached;
}
