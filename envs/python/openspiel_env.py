"""`openspiel:GAME`: an OpenSpiel game of one or two players, with the library's bots."""

from __future__ import annotations

import difflib
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

import pyspiel

from rematch_bridge import Opponent, OpponentTurn, Outcome, Play, Refusal, Setup

Kind = pyspiel.GameType
Strategy = Callable[[Any], dict[int, float]]
"""The chance of each action in a state."""

MAX_TURNS = 4096
MAX_SOLVED_STATES = 100_000
SEED_PARAMETERS = ("seed", "rng_seed")
FIELD = re.compile(r"\[[^\]]*\]")


@dataclass
class StrategyBot:
    """An opponent whose strategy is known, so that a best response to it can be computed."""

    strategy: Strategy

    def __call__(self, turn: OpponentTurn, random: Random, history: Any) -> str:
        return name_of(draw(self.strategy(turn.position), random), turn.position)


def draw(chances: dict[int, float], random: Random) -> int:
    return random.choices(list(chances), list(chances.values()))[0]


def name_actions(state: Any) -> dict[str, int]:
    """The legal actions by their words. Where two have the same words, all get their numbers too."""
    actions = state.legal_actions()
    words = list(map(str.strip, map(state.action_to_string, actions)))
    named = dict(zip(words, actions, strict=True))
    if len(named) == len(actions) and "" not in named:
        return named
    return {
        f"{word} #{action}".strip(): action for word, action in zip(words, actions, strict=True)
    }


def name_of(action: int, state: Any) -> str:
    return next(name for name, other in name_actions(state).items() if other == action)


def uniform(state: Any) -> dict[int, float]:
    actions = state.legal_actions()
    return dict.fromkeys(actions, 1 / len(actions))


def walk(game: Any) -> Iterator[Any]:
    """Every state of the game's tree."""
    stack = [iter([game.new_initial_state()])]
    while stack:
        if (state := next(stack[-1], None)) is None:
            stack.pop()
        else:
            yield state
            stack.append(map(state.child, state.legal_actions()))


def whole_number(name: str, argument: str) -> int:
    if not (argument.isdecimal() and 1 <= int(argument) <= 100_000):
        raise Refusal(f'write "{name}:1" to "{name}:100000"')
    return int(argument)


def changed_fields(view: str, before: str) -> str:
    """Of a view such as `[Round 1][Pot: 2]`, the fields that are new. Any other view is kept."""
    fields = FIELD.findall(view)
    if "".join(fields) != view:
        return view
    return "".join(field for field in fields if field not in before)


def load_game(name: str, parameters: dict[str, Any]) -> Any:
    kinds = {kind.short_name: kind for kind in pyspiel.registered_games()}
    if name not in kinds:
        close = difflib.get_close_matches(name, kinds, 1)
        raise Refusal(f'OpenSpiel has no game "{name}"' + "".join(f'. Try "{n}"' for n in close))
    kind = kinds[name]
    known = kind.parameter_specification
    if unknown := parameters.keys() - known.keys():
        listed = ", ".join([*known, "winReward"])
        raise Refusal(f"it has no option env.{min(unknown)}. It has: {listed}")
    if kind.dynamics == Kind.Dynamics.MEAN_FIELD:
        raise Refusal("it is a mean-field game, which a whole population plays")
    if getattr(kind, "action_structs_only", False):
        raise Refusal("it takes structured actions, and cannot list the legal ones")
    if not (kind.default_loadable or parameters):
        raise Refusal(f"it has no default game. Set its options: env.{', env.'.join(known)}")
    # JSON does not tell 2.0 from 2, but OpenSpiel does.
    typed = {
        key: float(value) if type(value) is int and isinstance(known[key], float) else value
        for key, value in parameters.items()
    }
    game = pyspiel.load_game(name, typed)
    if game.num_players() > 2:
        advice = ". Set env.players=2" if kind.min_num_players <= 2 else ""
        raise Refusal(f"it has {game.num_players()} players, and Rematch plays one or two{advice}")
    is_simultaneous = game.get_type().dynamics == Kind.Dynamics.SIMULTANEOUS
    return pyspiel.convert_to_turn_based(game) if is_simultaneous else game


class OpenSpielGame:
    slow = False

    def __init__(self, name: str, /, winReward: float | None = None, **parameters: Any) -> None:
        if not isinstance(winReward, int | float | None):
            raise Refusal("env.winReward must be a number")
        self.name, self.parameters = name, parameters
        self.game = game = load_game(name, parameters)
        self.kind = kind = game.get_type()
        self.is_open = kind.information == Kind.Information.PERFECT_INFORMATION
        self.is_duel = game.num_players() == 2 and game.utility_sum() is not None
        self.pays_early = kind.reward_model == Kind.RewardModel.REWARDS
        self.win_reward = winReward
        # A board says all that there is to know. With hidden cards, so does the player's history.
        self.shows_history = kind.provides_information_state_string and not (
            self.is_open and kind.provides_observation_string
        )
        # Some games draw their chance themselves, from a seed that is one of their options.
        self.seed_parameters = [key for key in SEED_PARAMETERS if key in game.get_parameters()]
        if kind.chance_mode != Kind.ChanceMode.SAMPLED_STOCHASTIC:
            self.seed_parameters = []
        elif not self.seed_parameters:
            raise Refusal("it draws its own chance and takes no seed, so it cannot be replayed")

        self.rules = {"terse": name, "full": f"You are playing {kind.long_name}."}
        self.defaults: dict[str, Any] = {"maxTurns": min(game.max_game_length(), MAX_TURNS)}
        if game.num_players() == 2:
            self.defaults |= {"opponents": {"random": 1}, "stopOnWin": False}
            self.opponents: dict[str, Callable[..., Any]] = {
                "random": lambda: StrategyBot(uniform),
                "prefer": self.prefer,
                "mcts": self.mcts,
                "cfr": functools.cache(self.cfr),
            }

    def play(self, setup: Setup) -> Play:
        game = self.game
        if self.seed_parameters:
            seeds = dict.fromkeys(self.seed_parameters, setup.random.getrandbits(31))
            game = load_game(self.name, self.parameters | seeds)
        state = game.new_initial_state()
        self.play_chance(state, setup)
        first = max(state.current_player(), 0)
        agent = first if setup.seat == "first" else 1 - first
        views: dict[int, str] = {}
        paid = 0.0

        def observe(player: int) -> str:
            before, views[player] = views.get(player, ""), self.view(state, player)
            return changed_fields(views[player], before) if setup.text == "terse" else views[player]

        while not state.is_terminal():
            player, names = state.current_player(), name_actions(state)
            turn: dict[str, Any] = {"actions": list(names)}
            if player not in views and game.num_players() == 2:
                turn["task"] = f"You are player {player}."
            turn["observation"] = observe(player)
            if self.is_open:
                turn["state"] = views[player]
            if player == agent:
                if self.pays_early and (reward := state.player_return(agent) - paid):
                    turn["reward"], paid = reward, paid + reward
                answer = yield turn
            else:
                answer = yield setup.opponent(turn, state)
            state.apply_action(names[answer])
            self.play_chance(state, setup)
        return self.outcome(state.returns(), agent, observe(agent), paid)

    def play_chance(self, state: Any, setup: Setup) -> None:
        while state.is_chance_node():
            state.apply_action(draw(dict(state.chance_outcomes()), setup.random))

    def view(self, state: Any, player: int) -> str:
        view = state.information_state_string if self.shows_history else state.observation_string
        return str(view(player)).strip("\n")

    def outcome(self, returns: list[float], agent: int, view: str, paid: float) -> Outcome:
        own = returns[agent]
        if self.is_duel and self.win_reward is None:
            won, drawn = own > returns[1 - agent], own == returns[1 - agent]
        else:
            target = self.game.max_utility() if self.win_reward is None else self.win_reward
            won, drawn = own >= target, False
        observation = f"{view}\nYou get {own:g}.".lstrip("\n")
        return {"observation": observation, "reward": own - paid, "won": won, "drawn": drawn}

    def prefer(self, wanted: str = "") -> Opponent:
        """Takes the first of some actions that is legal, and else any."""
        names = [name.strip().casefold() for name in wanted.split(",")]
        if not all(names):
            raise Refusal('list the actions that it prefers, as in "prefer:Raise,Call"')
        if self.is_small:
            states = (state for state in walk(self.game) if state.is_player_node())
            known = {name.casefold() for state in states for name in name_actions(state)}
            if unknown := set(names) - known:
                raise Refusal(
                    f'no action is "{min(unknown)}". They are: {", ".join(sorted(known))}'
                )

        def strategy(state: Any) -> dict[int, float]:
            legal = {name.casefold(): action for name, action in name_actions(state).items()}
            return next(({legal[name]: 1.0} for name in names if name in legal), uniform(state))

        return StrategyBot(strategy)

    def mcts(self, argument: str = "100") -> Opponent:
        simulations = whole_number("mcts", argument)
        if not self.is_open:
            raise Refusal("the game has hidden information, which this search would see")

        def opponent(turn: OpponentTurn, random: Random, history: Any) -> str:
            evaluator = pyspiel.RandomRolloutEvaluator(1, random.getrandbits(31))
            bot = pyspiel.MCTSBot(
                self.game,
                evaluator,
                uct_c=self.game.max_utility() - self.game.min_utility(),
                max_simulations=simulations,
                max_memory_mb=1000,
                solve=self.is_duel,
                seed=random.getrandbits(31),
                verbose=False,
            )
            return name_of(bot.step(turn.position), turn.position)

        return opponent

    def cfr(self, argument: str = "100") -> Opponent:
        iterations = whole_number("cfr", argument)
        if not self.is_small:
            raise Refusal(f"CFR needs the game's whole tree, of at most {MAX_SOLVED_STATES} states")
        solver = pyspiel.CFRPlusSolver(self.game)
        for _ in range(iterations):
            solver.evaluate_and_update_policy()
        return StrategyBot(solver.tabular_average_policy().action_probabilities)

    @functools.cached_property
    def is_small(self) -> bool:
        """Whether the library's solvers can take the game's whole tree."""
        if self.seed_parameters or not self.kind.provides_information_state_string:
            return False
        return next(itertools.islice(walk(self.game), MAX_SOLVED_STATES, None), None) is None

    def ceiling(self, contest: dict[str, Any]) -> dict[str, Any] | None:
        """The value of a best response to one opponent, which no agent beats on fresh deals."""
        population, seats = contest["population"], contest["seats"]
        if len(population) != 1 or contest["stopOnWin"] or not contest["freshInstances"]:
            return None
        kind, *argument = population[0]["name"].split(":", 1)
        if kind not in ("random", "prefer", "cfr") or not self.is_small:
            return None
        bot = self.opponents[kind](*argument)
        states = [state for state in walk(self.game) if state.is_player_node()]
        first = states[0].current_player()
        policy = {
            state.information_state_string(): [
                (action, chances.get(action, 0.0))
                for chances in [bot.strategy(state)]
                for action in state.legal_actions()
            ]
            for state in states
        }
        players = [first if seat == "first" else 1 - first for seat in seats]
        root = self.game.new_initial_state()
        responses = [pyspiel.TabularBestResponse(self.game, player, policy) for player in players]
        value = sum(response.value_from_state(root) for response in responses) / len(responses)
        return {"reward": [value] * contest["attempts"], "memorylessReward": value}


environment = OpenSpielGame
