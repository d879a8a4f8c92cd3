/** The rules and wording of Kuhn poker. */

import type { Outcome, Seat, TextStyle, Turn } from "../environment.ts";
import { type Game, otherSeat, SEATS } from "../game.ts";

/** The cards, from lowest to highest. */
const CARDS = ["J", "Q", "K"] as const;
const ACTIONS = ["pass", "bet"];

export type Card = typeof CARDS[number];

export interface Hand {
  readonly cards: Readonly<Record<Seat, Card>>;
  /** The actions so far: `p` for a pass and `b` for a bet. */
  readonly betting: string;
}

export const rules: Readonly<Record<TextStyle, string>> = {
  terse: "kuhn",
  full: "You are playing Kuhn poker. The deck has three cards: J is the lowest, then Q, then K. " +
    "You and your opponent each put 1 chip in the pot and get one card, which the other cannot " +
    "see. On your turn you either pass or bet. A bet puts in 1 more chip. If you face a bet, " +
    "bet calls it and pass folds, which gives up the pot with no cards shown. After two passes " +
    "or a called bet, the cards are shown and the higher card takes the pot. " +
    "Win as many chips as you can.",
};

function nextSeat({ betting }: Hand): Seat {
  return SEATS[betting.length % 2];
}

function endsInFold({ betting }: Hand): boolean {
  return betting.endsWith("bp");
}

/** The chips that `seat` wins in a finished hand. */
export function payoff(hand: Hand, seat: Seat): number {
  if (endsInFold(hand)) return seat === nextSeat(hand) ? 1 : -1;
  const stake = hand.betting.endsWith("bb") ? 2 : 1;
  const higher = CARDS.indexOf(hand.cards[seat]) > CARDS.indexOf(hand.cards[otherSeat(seat)]);
  return higher ? stake : -stake;
}

/** The hand's last action, as told to the other player. */
function lastAction({ betting }: Hand, text: TextStyle): string {
  const verb = betting.endsWith("b") ? "bets" : "passes";
  if (text === "terse") return verb;
  const meaning = betting.endsWith("bb") ? " (a call)" : betting.endsWith("bp") ? " (a fold)" : "";
  return `Your opponent ${verb}${meaning}.`;
}

function chipsWon(chips: number, text: TextStyle): string {
  if (text === "terse") return chips > 0 ? `+${chips}` : `${chips}`;
  return `You ${chips > 0 ? "win" : "lose"} ${Math.abs(chips) === 1 ? "1 chip" : "2 chips"}.`;
}

export const game: Game<Hand> = {
  starts: CARDS.flatMap((first) =>
    CARDS.filter((second) => second !== first)
      .map((second) => ({ cards: { first, second }, betting: "" }))
  ),

  privateView: (hand: Hand, seat: Seat): string => hand.cards[seat],

  mover(hand: Hand): Seat | undefined {
    return hand.betting.length < 2 || hand.betting === "pb" ? nextSeat(hand) : undefined;
  },

  turn(hand: Hand, text: TextStyle): Turn {
    const card = hand.cards[nextSeat(hand)];
    const news: string[] = [];
    if (hand.betting.length < 2) news.push(text === "terse" ? card : `Your card is ${card}.`);
    if (hand.betting !== "") news.push(lastAction(hand, text));
    else if (text === "full") news.push("You act first.");
    return { observation: news.join(" "), actions: ACTIONS, state: card + hand.betting };
  },

  after({ cards, betting }: Hand, action: number): Hand {
    return { cards, betting: betting + ACTIONS[action][0] };
  },

  outcome(hand: Hand, seat: Seat, text: TextStyle): Outcome {
    const reward = payoff(hand, seat);
    const news: string[] = [];
    if (seat === nextSeat(hand)) news.push(lastAction(hand, text));
    if (!endsInFold(hand)) {
      const card = hand.cards[otherSeat(seat)];
      news.push(text === "terse" ? `shows-${card}` : `Your opponent shows ${card}.`);
    }
    news.push(chipsWon(reward, text));
    return { observation: news.join(" "), reward, won: reward > 0 };
  },
};
