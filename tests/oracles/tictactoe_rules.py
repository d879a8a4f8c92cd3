"""Replays tic-tac-toe games in OpenSpiel.

In: a list of games, each a list of cells from 0 to 8.
Out: for each game, the legal cells before every move and the returns, or null if it is unfinished.
"""

import json
import sys

import pyspiel

GAME = pyspiel.load_game("tic_tac_toe")


def replay(cells):
    state = GAME.new_initial_state()
    legal = []
    for cell in cells:
        legal.append(state.legal_actions())
        state.apply_action(cell)
    return {"legal": legal, "returns": state.returns() if state.is_terminal() else None}


json.dump([replay(cells) for cells in json.load(sys.stdin)], sys.stdout)
