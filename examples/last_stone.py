"""Two players take one to three stones in turn, and whoever takes the last one wins.

deno task train --env examples/last_stone.py --set env.most=12
"""

from collections.abc import Generator
from random import Random
from typing import Any

Turn = dict[str, Any]


def greedy(turn: Turn, random: Random, history: dict[str, list[str]]) -> str:
    actions: list[str] = turn["actions"]
    return actions[-1]


def careless(turn: Turn, random: Random, history: dict[str, list[str]]) -> str:
    actions: list[str] = turn["actions"]
    return random.choice(actions)


def environment(most: int = 9) -> dict[str, Any]:
    def play(setup: Any) -> Generator[Turn, str, dict[str, Any]]:
        stones = setup.random.randint(5, most)
        is_agent = setup.seat == "first"
        while True:
            actions = [f"take {count}" for count in (1, 2, 3) if count <= stones]
            turn = {"observation": f"{stones} left", "actions": actions}
            action = yield turn if is_agent else setup.opponent(turn)
            stones -= int(action.split()[1])
            if stones == 0:
                result = "You win." if is_agent else "You lose."
                return {"observation": result, "reward": 1 if is_agent else -1, "won": is_agent}
            is_agent = not is_agent

    return {
        "rules": "Take one to three stones. Whoever takes the last one wins.",
        "play": play,
        "opponents": {"greedy": lambda: greedy, "careless": lambda: careless},
    }
