// One sealed bid for an antique, against one of eight dealers who each always bid the same sum.
// The dealer's bid is never shown, so only winning and losing tell how low one can go.

import type { Environment } from "../../../mod.ts";

const LOTS = ["a walnut writing desk", "a brass telescope", "a Persian rug", "a mantel clock"];
const BIDS = Array.from({ length: 20 }, (_, i) => 5 * (i + 1));
const WORTH = 100;
const DEALERS: Record<string, number> = {
  abbott: 8,
  baptiste: 18,
  castillo: 28,
  dunmore: 38,
  eriksen: 48,
  fontaine: 58,
  gupta: 68,
  hallam: 78,
};

const offer = (pounds: number) => `Bid £${pounds}.`;
const amount = (action: string) => Number(action.replace(/\D/g, ""));

/** The best weighted profit in the last of `sales` auctions, against the dealers still possible. */
function profit(dealers: readonly { name: string; weight: number }[], sales: number): number {
  return Math.max(...BIDS.map((bid) => {
    const beaten = dealers.filter(({ name }) => DEALERS[name] < bid);
    if (sales === 1) return beaten.reduce((sum, { weight }) => sum + weight * (WORTH - bid), 0);
    return profit(beaten, sales - 1) +
      profit(dealers.filter((d) => !beaten.includes(d)), sales - 1);
  }));
}

const sealedBid: Environment = {
  name: "sealed_bid",
  rules: "At a country auction, you and one rival dealer each hand in a sealed bid. The higher " +
    "bidder pays what they bid and takes the lot, which resells for between £80 and £120. " +
    "Your rival bids the same sum at every sale. Make as much profit as you can.",
  defaults: { stopOnWin: false, seats: ["first"] },
  opponents: Object.fromEntries(
    Object.entries(DEALERS).map(([name, pounds]) => [name, () => () => offer(pounds)]),
  ),

  async *play({ dice, opponent }) {
    const observation = `Today's lot is ${dice.pick(LOTS)}. What will you bid?`;
    const bid = amount(yield { observation, actions: BIDS.map(offer) });
    const rival = amount(
      await opponent({ observation, actions: Object.values(DEALERS).map(offer) }),
    );
    if (bid < rival) {
      return { observation: "You are outbid, and go home empty-handed.", reward: 0, won: false };
    }
    const resale = WORTH - 20 + dice.int(41);
    return {
      observation: `The lot is yours for £${bid}, and you later sell it for £${resale}.`,
      reward: resale - bid,
      won: resale > bid,
    };
  },

  // An auction only splits the dealers into those beaten and the rest, and every split is tried.
  ceiling({ attempts, stopOnWin, freshInstances, population }) {
    if (attempts !== 3 || stopOnWin || freshInstances) return undefined;
    if (population.some(({ name }) => !(name in DEALERS))) return undefined;
    return { reward: [1, 2, 3].map((sales) => profit(population, sales)) };
  },
};

export default sealedBid;
