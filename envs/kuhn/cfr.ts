/** Counterfactual regret minimization (Zinkevich et al., 2007), with alternating updates. */

import type { Seat } from "../environment.ts";
import { SEATS } from "../game.ts";
import { game, type Hand, payoff } from "./game.ts";

/** The regrets and the average strategy for one `Turn.state`, which is all that its mover knows. */
class InformationSet {
  betChance = 0.5;
  passRegret = 0;
  betRegret = 0;
  /** The sums, over iterations, of the mover's chance to get here and to get here and bet. */
  reached = 0;
  bet = 0;

  matchRegrets(): void {
    const pass = Math.max(this.passRegret, 0);
    const bet = Math.max(this.betRegret, 0);
    this.betChance = pass + bet > 0 ? bet / (pass + bet) : 0.5;
  }
}

/** A decision, or the first seat's payoff. Built once, so that iterations touch no strings. */
type Node = { mover: Seat; set: InformationSet; pass: Node; bet: Node } | number;

function buildTree(hand: Hand, sets: Map<string, InformationSet>): Node {
  const mover = game.mover(hand);
  if (!mover) return payoff(hand, "first");
  const state = game.turn(hand, "terse").state!;
  const set = sets.get(state) ?? new InformationSet();
  sets.set(state, set);
  const [pass, bet] = [0, 1].map((action) => buildTree(game.after(hand, action), sets));
  return { mover, set, pass, bet };
}

/** Adds to the learner's regrets below `node`, and returns the node's value to the learner. */
function traverse(node: Node, learner: Seat, ownReach: number, otherReach: number): number {
  if (typeof node === "number") return learner === "first" ? node : -node;
  const { set } = node;
  const { betChance } = set;
  const passChance = 1 - betChance;
  if (node.mover !== learner) {
    return passChance * traverse(node.pass, learner, ownReach, otherReach * passChance) +
      betChance * traverse(node.bet, learner, ownReach, otherReach * betChance);
  }
  const passValue = traverse(node.pass, learner, ownReach * passChance, otherReach);
  const betValue = traverse(node.bet, learner, ownReach * betChance, otherReach);
  const value = passChance * passValue + betChance * betValue;
  set.passRegret += otherReach * (passValue - value);
  set.betRegret += otherReach * (betValue - value);
  set.reached += ownReach;
  set.bet += ownReach * betChance;
  return value;
}

/** The average strategy after so many iterations: the chance of a bet in each `Turn.state`. */
export function averageStrategy(iterations: number): ReadonlyMap<string, number> {
  const sets = new Map<string, InformationSet>();
  const deals = game.starts.map((hand) => buildTree(hand, sets));
  for (let iteration = 0; iteration < iterations; iteration++) {
    for (const learner of SEATS) {
      for (const deal of deals) traverse(deal, learner, 1, 1);
      for (const set of sets.values()) set.matchRegrets();
    }
  }
  return new Map([...sets].map(([state, set]) => [state, set.bet / set.reached]));
}
