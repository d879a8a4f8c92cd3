"""Judges Kuhn poker with OpenSpiel. A state is a card and the betting so far, such as `Qpb`.

In: `policies`, each the chance of a bet in every state, and `cfrIterations`.
Out: the returns of every finished hand, the game's value by linear programming, each policy's
exploitability and value against itself, and the average strategy of OpenSpiel's CFR.
"""

import json
import sys

import numpy as np
import pyspiel
from open_spiel.python import policy
from open_spiel.python.algorithms import cfr, expected_game_score, exploitability, get_all_states
from scipy import optimize

GAME = pyspiel.load_game("kuhn_poker")
CARDS = "JQK"


def state_name(information_state):
    return CARDS[int(information_state[0])] + information_state[1:]


def finished_hands():
    """The returns by both cards and the betting, such as `JQpbb`."""
    hands = {}
    for state in get_all_states.get_all_states(GAME).values():
        if state.is_terminal():
            first, second, *actions = state.history()
            betting = "".join("pb"[action] for action in actions)
            hands[CARDS[first] + CARDS[second] + betting] = state.returns()
    return hands


def game_value():
    """The most that a mix of the first seat's pure strategies guarantees."""
    payoffs = np.array(pyspiel.extensive_to_matrix_game(GAME).row_utilities())
    rows, columns = payoffs.shape
    solution = optimize.linprog(
        c=[0] * rows + [-1],
        A_ub=np.hstack([-payoffs.T, np.ones((columns, 1))]),
        b_ub=np.zeros(columns),
        A_eq=[[1] * rows + [0]],
        b_eq=[1],
        bounds=[(0, None)] * rows + [(None, None)],
    )
    return -solution.fun


def judge(bet_chances):
    table = policy.TabularPolicy(GAME)
    for key in table.state_lookup:
        chance = bet_chances[state_name(key)]
        table.policy_for_key(key)[:] = [1 - chance, chance]
    return {
        "exploitability": exploitability.exploitability(GAME, table),
        "selfPlayValue": expected_game_score.policy_value(GAME.new_initial_state(), [table] * 2)[0],
    }


def cfr_strategy(iterations):
    solver = cfr.CFRSolver(GAME)
    for _ in range(iterations):
        solver.evaluate_and_update_policy()
    table = solver.average_policy()
    return {state_name(key): table.policy_for_key(key)[1] for key in table.state_lookup}


def main():
    request = json.load(sys.stdin)
    verdict = {
        "hands": finished_hands(),
        "gameValue": game_value(),
        "policies": [judge(bet_chances) for bet_chances in request["policies"]],
        "cfrStrategy": cfr_strategy(request["cfrIterations"]),
    }
    json.dump(verdict, sys.stdout)


main()
