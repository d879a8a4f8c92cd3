"""`textarena:GAME`: a TextArena game of one or two players."""

from __future__ import annotations

import difflib
import platform
import re
import shlex
import sys
from typing import Any

from rematch_bridge import Play, Refusal, Setup

# TextArena's word lists import NLTK, which works without SciPy and takes seconds to load it.
sys.modules["scipy"] = None  # type: ignore[assignment]
import textarena
from textarena.envs.registration import ENV_REGISTRY

del sys.modules["scipy"]

Kind = textarena.ObservationType

MAX_TURNS = 4096
ADVICE = "Set env.actions, env.numbers or env.actionsPattern"

# TextArena has no call for the legal moves. These games print them all, on a line of their own.
# Others print examples and templates, such as `[bet X]`, in the same way.
GAMES_THAT_LIST_MOVES = frozenset(
    [
        "Chess",
        "Crusade",
        "FifteenPuzzle",
        "FrozenLake",
        "KuhnPoker",
        "Othello",
        "PigDice",
        "ReverseTicTacToe",
        "SimpleTak",
        "SpiteAndMalice",
        "Stratego",
        "TicTacToe",
        "WildTicTacToe",
    ]
)
MOVES_LINE = re.compile(r"(?:available|valid) (?:moves|actions)(?: are)?:(.*)", re.IGNORECASE)
MOVE = re.compile(r"\[[^\]]+\]")


def listed_moves(text: str) -> list[str]:
    lines = MOVES_LINE.findall(text)
    return MOVE.findall(lines[-1]) if lines else []


def find_matches(pattern: re.Pattern[str], text: str) -> list[str]:
    """Each match, or its first group if it has one."""
    return [found for match in pattern.finditer(text) if (found := match[min(pattern.groups, 1)])]


def compile_pattern(option: str, source: str | None) -> re.Pattern[str] | None:
    try:
        return None if source is None else re.compile(source, re.MULTILINE)
    except (re.error, TypeError) as error:
        raise Refusal(f"env.{option} is not a regular expression: {error}") from error


def make_game(name: str, options: dict[str, Any]) -> Any:
    try:
        return textarena.make(name, **options)
    except SyntaxError as error:
        fault = f"Python {platform.python_version()} cannot parse the game's code: {error}"
        advice = ". Some games need Python 3.12" if sys.version_info < (3, 12) else ""
        raise Refusal(fault + advice) from error
    except LookupError as error:
        if not (data := re.search(r"nltk\.download\('(\w+)'\)", str(error))):
            raise
        command = f"{shlex.quote(sys.executable)} -m nltk.downloader {data[1]}"
        raise Refusal(f"it needs a data set of NLTK. To download it, run: {command}") from error


def start_game(name: str, options: dict[str, Any], wanted: int | None) -> Any:
    """A game with the fewest players that it takes, which it tells only by refusing other numbers."""
    if wanted not in (None, 1, 2):
        raise Refusal("env.players must be 1 or 2")
    for players in [wanted] if wanted else [1, 2]:
        env = make_game(name, options)
        try:
            env.reset(num_players=players, seed=0)
        except (AssertionError, ValueError) as error:
            if "player" not in str(error).lower():
                raise
            cause = error
            continue
        # A game for a group may let one player in, with nobody to play against.
        if wanted or players == 2 or isinstance(env.state, textarena.SinglePlayerState):
            return env
    raise Refusal(f"Rematch plays one or two players, and the game says: {cause}")


def unwrap(env: Any) -> Any:
    while isinstance(env, textarena.Wrapper):
        env = env.env
    return env


class TextArenaGame:
    def __init__(
        self,
        name: str,
        /,
        actions: list[str | int] | None = None,
        numbers: list[dict[str, Any]] | None = None,
        actionsPattern: str | None = None,
        terse: str | None = None,
        players: int | None = None,
        reuse: bool = False,
        **options: Any,
    ) -> None:
        if name not in ENV_REGISTRY:
            close = difflib.get_close_matches(name, ENV_REGISTRY, 1)
            hint = "".join(f'. Try "{other}"' for other in close)
            raise Refusal(f'TextArena has no game "{name}"{hint}')
        if actions is not None and not (isinstance(actions, list) and actions):
            raise Refusal('env.actions must be a list, such as ["[up]", "[down]"]')
        self.name, self.options, self.reuse = name, options, reuse
        self.actions, self.numbers = [str(action) for action in actions or []], numbers
        self.terse = compile_pattern("terse", terse)
        self.pattern = compile_pattern("actionsPattern", actionsPattern)
        self.idle: list[Any] = []

        state = start_game(name, options, players).state
        is_given = bool(actions or numbers or actionsPattern)
        # Some versions of a game, such as Othello-v0-hard, keep its list to themselves.
        self.reads_moves = (
            not is_given
            and name.split("-v")[0] in GAMES_THAT_LIST_MOVES
            and any(listed_moves(text) for _, text, _ in state.get_current_player_observation())
        )
        self.freeText = None if is_given or self.reads_moves else ADVICE

        self.players = state.num_players
        wrappers = ENV_REGISTRY[name].default_wrappers or []
        self.shows_one_board = any("CurrentBoard" in wrapper.__name__ for wrapper in wrappers)
        # A game allows one invalid move before each valid one.
        limit = 2 * (state.max_turns or 100) + 2
        self.defaults: dict[str, Any] = {"maxTurns": min(limit, MAX_TURNS)}
        if self.players == 2:
            self.opponents: dict[str, Any] = {}
            self.defaults |= {"stopOnWin": False, "timeoutReward": -1}

    def play(self, setup: Setup) -> Play:
        # Some games keep state through a reset, so by default each attempt makes its own.
        env = self.idle.pop() if self.idle else textarena.make(self.name, **self.options)
        env.reset(num_players=self.players, seed=setup.instance)
        game = unwrap(env)
        first = game.state.current_player_id
        agent = first if setup.seat == "first" else 1 - first
        moves = {player: self.actions for player in range(self.players)}
        done = False
        while not done:
            player, messages = game.get_observation()
            task, text = self.read(messages, player)
            moves[player] = self.find_moves(f"{task}\n{text}") or moves[player]
            if not (moves[player] or self.numbers or self.freeText):
                raise Refusal(f"the game is not over, but its text lists no move. {ADVICE}")
            observation = self.shorten(text, setup)
            turn = {"observation": observation, "actions": moves[player], "lenient": True}
            if task:
                turn["task"] = task
            if self.numbers:
                turn["numbers"] = self.numbers
            done, _ = env.step((yield turn if player == agent else setup.opponent(turn)))
            # Some games for a group eliminate a player for invalid moves, and then never end.
            if not done and self.players == 2 and game.state.game_info[player]["invalid_move"]:
                game.state.rewards, done = {player: -1, 1 - player: 1}, True

        _, text = self.read(game.state.observations[agent], agent)
        # The reason that a game gives for its end is left out, as it may name the secret.
        rewards, _ = env.close()
        if self.reuse:
            self.idle.append(env)
        if not rewards or isinstance(rewards[agent], str):
            raise Refusal(f"the game ended with the rewards {rewards}, which are not numbers")
        own = rewards[agent]
        won = own > rewards[1 - agent] if self.players == 2 else own >= 1
        drawn = self.players == 2 and own == rewards[1 - agent]
        result = "You won." if won else "It is a draw." if drawn else "You lost."
        observation = f"{self.shorten(text, setup)}\n{result}".lstrip("\n")
        return {"observation": observation, "reward": own, "won": won, "drawn": drawn}

    def read(self, messages: list[tuple[int, str, Any]], player: int) -> tuple[str, str]:
        """The instructions among some messages, and the rest without the player's own words."""
        prompts, lines, board = [], [], ""
        for sender, message, kind in messages:
            if not isinstance(kind, Kind):
                continue  # Some games echo the player's action with its fields in another order.
            if kind is Kind.PROMPT:
                prompts.append(message)
            elif kind is Kind.GAME_BOARD and self.shows_one_board:
                board = message
            elif kind is not Kind.PLAYER_ACTION:
                lines.append(message)
            elif sender != player:
                lines.append(f"Player {sender}: {message}")
        return "\n".join(prompts).strip(), "\n".join([*lines, board]).strip()

    def find_moves(self, text: str) -> list[str]:
        if self.pattern:
            return list(dict.fromkeys(self.actions + find_matches(self.pattern, text)))
        return list(dict.fromkeys(listed_moves(text))) if self.reads_moves else []

    def shorten(self, text: str, setup: Setup) -> str:
        if self.terse and setup.text == "terse":
            return " ".join(find_matches(self.terse, text))
        return text


environment = TextArenaGame
