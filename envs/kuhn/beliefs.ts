/**
 * Optimal play over several attempts, when the agent knows the hypotheses (such as the opponents)
 * and their odds but not which one holds. All that its memory can give it is a belief over them,
 * so this is dynamic programming over the beliefs it can reach.
 */

import type { Outcome } from "../environment.ts";
import { dot, sum } from "../numbers.ts";

/** One way an attempt can end, as the agent sees it. */
export interface Ending {
  outcome: Outcome;
  /** The ending's chance under each hypothesis, if the agent takes the actions that lead to it. */
  likelihood: readonly number[];
}

/** What the agent may see next: an ending, or a turn with one outlook for each action. */
export type Outlook = readonly (Ending | { options: readonly Outlook[] })[];

/** A belief, with the chance of each possible ending and the belief that the ending leaves. */
interface Node {
  belief: readonly number[];
  /** The fewest attempts that lead to it. */
  depth: number;
  next: Map<Ending, { chance: number; node?: Node }>;
}

/** The most beliefs times endings to solve: about half a second. A time limit would not repeat. */
const WORK_LIMIT = 250_000;

/** The most that one attempt can give, when each ending adds `worth(ending)`. */
export function bestPlay(outlook: Outlook, worth: (ending: Ending) => number): number {
  return sum(
    outlook.map((next) =>
      "options" in next
        ? Math.max(...next.options.map((option) => bestPlay(option, worth)))
        : worth(next)
    ),
  );
}

function endings(outlook: Outlook): Ending[] {
  return outlook.flatMap((next) => "options" in next ? next.options.flatMap(endings) : [next]);
}

/** The score that the agent maximizes over a run of attempts. */
export interface Goal {
  /** The value of an outcome if no attempt follows it. */
  score(outcome: Outcome): number;
  /** Whether the outcome ends the run, even with attempts left. */
  settles(outcome: Outcome): boolean;
}

/** The beliefs in which an attempt can start, by depth, or undefined if they are too many. */
function reachable(
  outlook: Outlook,
  prior: readonly number[],
  attempts: number,
  goal: Goal,
): Node[] | undefined {
  const all = endings(outlook);
  const nodes = new Map<string, Node>();
  const nodeFor = (belief: readonly number[], depth: number): Node => {
    // Rounding merges beliefs that differ only in the order in which their evidence came.
    const key = belief.map((chance) => Math.round(chance * 2 ** 30)).join();
    if (!nodes.has(key)) nodes.set(key, { belief, depth, next: new Map() });
    return nodes.get(key)!;
  };
  nodeFor(prior, 0);
  // A Map's iterator also visits what is added meanwhile, which makes this breadth-first.
  for (const { belief, depth, next } of nodes.values()) {
    if (nodes.size * all.length > WORK_LIMIT) return undefined;
    for (const ending of all) {
      const chance = dot(belief, ending.likelihood);
      if (chance === 0) continue;
      const node = depth + 1 < attempts && !goal.settles(ending.outcome)
        ? nodeFor(belief.map((odds, index) => odds * ending.likelihood[index] / chance), depth + 1)
        : undefined;
      next.set(ending, { chance, node });
    }
  }
  return [...nodes.values()];
}

/** The best mean score of a run of 1, 2, … attempts, or undefined if it is too slow to solve. */
export function bestScores(
  outlook: Outlook,
  prior: readonly number[],
  attempts: number,
  goal: Goal,
): number[] | undefined {
  const nodes = reachable(outlook, prior, attempts, goal);
  if (!nodes) return undefined;
  const scores: number[] = [];
  let later = new Map<Node | undefined, number>();
  for (let left = 1; left <= attempts; left++) {
    const value = ({ next }: Node): number =>
      bestPlay(outlook, (ending) => {
        const step = next.get(ending);
        return step ? step.chance * (later.get(step.node) ?? goal.score(ending.outcome)) : 0;
      });
    later = new Map(
      nodes.filter(({ depth }) => depth + left <= attempts).map((node) => [node, value(node)]),
    );
    scores.push(later.get(nodes[0])!);
  }
  return scores;
}
