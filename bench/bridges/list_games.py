"""Prints, as JSON, the games of the library that is named: each a name and its options."""

import json
import sys

# Each redeal runs a double-dummy solver, and the default ten take seconds a game.
QUICKER = {"bridge_uncontested_bidding": {"num_redeals": 1}}


def openspiel():
    """The turn-based games that one or two can play, without wrappers such as `misere`."""
    import pyspiel

    for kind in pyspiel.registered_games():
        is_turn_based = kind.dynamics == pyspiel.GameType.Dynamics.SEQUENTIAL
        if (
            is_turn_based
            and kind.min_num_players <= 2
            and "game" not in kind.parameter_specification
        ):
            has_more = kind.parameter_specification.get("players", 2) > 2
            yield kind.short_name, {"players": 2} if has_more else QUICKER.get(kind.short_name, {})


def textarena():
    """The first registered version of each game."""
    from textarena.envs.registration import ENV_REGISTRY

    first = {}
    for name, spec in ENV_REGISTRY.items():
        first.setdefault(spec.entry_point, name)
    return [(name, {}) for name in first.values()]


def gym():
    import gymnasium

    for name, spec in gymnasium.registry.items():
        if any(family in str(spec.entry_point) for family in ("toy_text", "classic_control")):
            yield name, {}


if __name__ == "__main__":
    library = sys.argv[1]
    games = {"openspiel": openspiel, "textarena": textarena, "gym": gym}[library]()
    print(json.dumps([{"name": f"{library}:{name}", **options} for name, options in games]))
