"""Tests whether players choose tic-tac-toe moves as OpenSpiel's Python MCTSBot does.

In: `positions` (lists of cells played), `samples` per position, and `players`, which maps a name to
its count of each legal cell in each position.
Out: for each name, the p-value of one chi-squared test of homogeneity over all the positions.
"""

import json
import sys

import numpy as np
import pyspiel
from open_spiel.python.algorithms import mcts
from scipy import stats

GAME = pyspiel.load_game("tic_tac_toe")
SMALLEST_EXPECTED_COUNT = 5


def move_counts(cells, samples, random):
    state = GAME.new_initial_state()
    for cell in cells:
        state.apply_action(cell)
    bot = mcts.MCTSBot(
        GAME,
        uct_c=1.4,
        max_simulations=100,
        evaluator=mcts.RandomRolloutEvaluator(n_rollouts=1, random_state=random),
        solve=True,
        random_state=random,
    )
    moves = [bot.step(state) for _ in range(samples)]
    return [moves.count(cell) for cell in state.legal_actions()]


def pool_rare_moves(table):
    """Merges the rarest columns until the chi-squared approximation holds for all of them."""
    smaller_share = table.sum(axis=1).min() / table.sum()
    columns = sorted(table.T, key=sum)
    while len(columns) > 1 and sum(columns[0]) * smaller_share < SMALLEST_EXPECTED_COUNT:
        columns = sorted([columns[0] + columns[1], *columns[2:]], key=sum)
    return np.array(columns).T


def p_value(reference, counts):
    """Positions are sampled independently, so their statistics and degrees of freedom add up."""
    tests = [
        stats.chi2_contingency(pool_rare_moves(np.array(rows)), correction=False)
        for rows in zip(reference, counts, strict=True)
    ]
    return stats.chi2.sf(sum(test.statistic for test in tests), sum(test.dof for test in tests))


def main():
    request = json.load(sys.stdin)
    random = np.random.RandomState(request["seed"])
    reference = [move_counts(cells, request["samples"], random) for cells in request["positions"]]
    players = request["players"]
    json.dump({name: p_value(reference, counts) for name, counts in players.items()}, sys.stdout)


main()
