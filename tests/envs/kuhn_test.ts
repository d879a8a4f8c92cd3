import assert from "node:assert/strict";
import { SEATS } from "../../envs/game.ts";
import { game, type Hand, payoff } from "../../envs/kuhn/game.ts";
import { kuhn } from "../../envs/kuhn/mod.ts";
import { dot, sum } from "../../envs/numbers.ts";
import { RandomStream } from "../../kernels/random.ts";
import { assertNear, attempt, opponentNamed, policyOf, scripted, strategyOf } from "./support.ts";

const turnAt = (state: string) => ({ observation: "", actions: ["pass", "bet"], state });

/** The first instance that deals the first seat a queen and the second a king. */
const instance = [...Array(100).keys()].find((instance) => {
  const { first, second } = new RandomStream(instance).pick(game.starts).cards;
  return first === "Q" && second === "K";
});

Deno.test("terse Kuhn poker tells each ending from both seats", async () => {
  const endings = [
    ["pass", "pass", ["Q", "passes shows-K -1"], ["K passes", "shows-Q +1"]],
    ["pass pass", "bet", ["Q", "bets", "-1"], ["K passes", "passes +1"]],
    ["pass bet", "bet", ["Q", "bets", "shows-K -2"], ["K passes", "bets shows-Q +2"]],
    ["bet", "pass", ["Q", "passes +1"], ["K bets", "-1"]],
    ["bet", "bet", ["Q", "bets shows-K -2"], ["K bets", "shows-Q +2"]],
  ] as const;
  for (const [first, second, ...seen] of endings) {
    for (const [index, seat] of SEATS.entries()) {
      const players = [first, second].map((actions) => scripted(...actions.split(" ")));
      const setup = { instance, seat, agent: players[index], opponent: players[1 - index] };
      const { observations, outcome } = await attempt(kuhn, setup);
      assert.deepEqual(observations, seen[index]);
      assert.equal(outcome.reward, Number(outcome.observation.slice(-2)));
      assert.equal(outcome.won, outcome.observation.includes("+"));
    }
  }
});

Deno.test("full Kuhn poker tells a hand in prose", async () => {
  const { observations, turns } = await attempt(kuhn, {
    instance,
    text: "full",
    agent: scripted("pass", "bet"),
    opponent: scripted("bet"),
  });
  assert.deepEqual(observations, [
    "Your card is Q. You act first.",
    "Your opponent bets.",
    "Your opponent shows K. You lose 2 chips.",
  ]);
  assert.deepEqual(turns.map(({ state }) => state), ["Q", "Qpb"]);
});

Deno.test("nothing that a Kuhn player sees before a showdown depends on the other card", async () => {
  for (const text of ["terse", "full"] as const) {
    const views = new Map<string, Set<string>>();
    const note = (known: string, seen: unknown) =>
      views.set(known, (views.get(known) ?? new Set()).add(JSON.stringify(seen)));
    for (let seed = 0; seed < 600; seed++) {
      const seat = SEATS[seed % 2];
      const played = await attempt(kuhn, { text, seat, seed, instance: seed });
      for (const turn of [...played.turns, ...played.theirTurns]) note(turn.state!, turn);
      const [state, action] = [played.turns.at(-1)!.state, played.actions.at(-1)];
      if (/shows/.test(played.outcome.observation)) continue;
      note(`${state} ${action} ${played.outcome.won}`, played.outcome);
    }
    // Twelve states, and four folds (two by each player) with each of the three cards.
    assert.equal(views.size, 12 + 4 * 3);
    for (const [known, seen] of views) assert.equal(seen.size, 1, `${known}: ${[...seen]}`);
  }
});

Deno.test("Kuhn poker deals each pair of cards equally often", async () => {
  const deals = [];
  for (let instance = 0; instance < 6000; instance++) {
    const { turns, theirTurns } = await attempt(kuhn, { instance });
    deals.push(turns[0].state![0] + theirTurns[0].state![0]);
  }
  const counts = Map.groupBy(deals, (deal) => deal);
  assert.deepEqual([...counts.keys()].sort(), ["JK", "JQ", "KJ", "KQ", "QJ", "QK"]);
  for (const { length } of counts.values()) assertNear(length, 1000, 120);
});

Deno.test("the deterministic Kuhn players bet and call with the paper's cards", () => {
  // To open, after a pass, to call in the second seat, and to call in the first.
  const situations = ["", "p", "b", "pb"];
  const cards = {
    conservative: ["K", "K", "K", "K"],
    aggressive: ["JQK", "JQK", "QK", "QK"],
    intermediate: ["QK", "QK", "K", "K"],
    cfr: ["K", "K", "K", "QK"],
  };
  for (const [name, expected] of Object.entries(cards)) {
    situations.forEach((betting, index) => {
      for (const card of "JQK") {
        const chances = expected[index].includes(card) ? [0, 1] : [1, 0];
        assert.deepEqual(strategyOf(kuhn, name)(turnAt(card + betting)), chances, name);
      }
    });
  }
});

Deno.test("the equilibrium player cannot be exploited, and loses 1/18 in the first seat", async () => {
  const strategy = strategyOf(kuhn, "equilibrium");
  const value = (hand: Hand): number =>
    game.mover(hand)
      ? dot(strategy(game.turn(hand, "terse")), [0, 1].map((a) => value(game.after(hand, a))))
      : payoff(hand, "first");
  assertNear(sum(game.starts.map(value)) / 6, -1 / 18, 1e-4);
  assertNear(await kuhn.exploitability!(policyOf(strategy)), 0, 1e-3);
});

Deno.test("the equilibrium player bluffs a jack after a pass a third of the time", () => {
  const opponent = opponentNamed(kuhn, "equilibrium");
  const random = new RandomStream(1);
  const actions = Array.from({ length: 10_000 }, () => opponent(turnAt("Jp"), random));
  assertNear(actions.filter((action) => action === "bet").length / actions.length, 1 / 3, 0.02);
});
