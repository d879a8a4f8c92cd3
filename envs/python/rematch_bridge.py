"""Runs a Python file for Rematch: an environment, an opponent or a reward. See docs/python.md.

Each line of input is a JSON array of calls, `[method, *arguments]`, to the methods of `Bridge`.
Each line of output has their replies in order, `[kind, value]`. A call that raises gets the reply
`["error", message]`, and the others go on. process.ts is the other end.
"""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import io
import json
import mmap
import os
import random
import shlex
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from random import Random
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio

Turn = dict[str, Any]
Outcome = dict[str, Any]
Play = Generator[Turn, str, Outcome]
Opponent = Callable[[Any, Random, dict[str, list[str]]], str]
Reply = tuple[str, Any]

# The fields of an environment that are plain data.
FACTS = [
    "name",
    "rules",
    "defaults",
    "presets",
    "concurrency",
    "copyable",
    "slow",
    "freeText",
    "heldOutInstances",
]
PIP_NAMES = {"pyspiel": "open_spiel", "sklearn": "scikit-learn", "yaml": "pyyaml"}


class Refusal(Exception):
    """Bad input. Its message is shown alone, with no type or line number."""


class OpponentTurn(Turn):
    """A turn that the opponent answers. The environment's own opponents may read its `position`."""

    position: Any = None


@dataclass
class Setup:
    """What one attempt starts from, as `Setup` in envs/environment.ts."""

    instance: int
    attempt: int
    text: str
    seat: str
    dice_seed: int

    @functools.cached_property
    def random(self) -> Random:
        return Random(self.instance)

    @functools.cached_property
    def dice(self) -> Random:
        return Random(self.dice_seed)

    def opponent(self, turn: Turn, position: Any = None) -> Turn:
        """Marks a turn as the opponent's: `action = yield setup.opponent(turn)`."""
        marked = OpponentTurn(turn)
        marked.position = position
        return marked


@dataclass
class Scope:
    """The attempt or the reward whose code is running."""

    instance: int
    step: int = 0
    generators: dict[str, Any] = field(default_factory=dict)


@dataclass
class Attempt:
    scope: Scope
    play: Play
    turn: Turn | None = None


current_scope: ContextVar[Scope | None] = ContextVar("scope", default=None)


def isolate_generator(module: ModuleType, kind: type) -> None:
    """Points a module's functions, such as `random.choice`, at a generator of the running attempt.

    Attempts interleave, so they could not share one. Each starts from the attempt's instance. What
    is drawn outside any attempt is the same in every process.
    """
    module.seed(0)

    def redirect(name: str, shared: Callable[..., Any]) -> Callable[..., Any]:
        def draw(*args: Any, **kwargs: Any) -> Any:
            if (scope := current_scope.get()) is None:
                return shared(*args, **kwargs)
            if (own := scope.generators.get(module.__name__)) is None:
                # Flipping the bits keeps these numbers apart from those of `setup.random`.
                own = scope.generators[module.__name__] = kind(scope.instance ^ 0xFFFFFFFF)
            return getattr(own, name)(*args, **kwargs)

        return draw

    for name in module.__all__:
        if hasattr(kind, name):
            setattr(module, name, redirect(name, getattr(module, name)))


class LabelledOutput(io.TextIOWrapper):
    """Takes what is printed, and starts each line with the instance and the step."""

    at_line_start = True

    def write(self, text: str) -> int:
        scope = current_scope.get()
        for line in text.splitlines(keepends=True):
            if scope and self.at_line_start:
                super().write(f"[instance {scope.instance}, step {scope.step}] ")
            super().write(line)
            self.at_line_start = line.endswith("\n")
        return len(text)


class Bridge:
    """The calls that Rematch can make."""

    def __init__(self) -> None:
        self.module = ModuleType("rematch_user_file")
        self.env: Any = None
        self.attempts: dict[int, Attempt] = {}
        self.opponents: dict[str, Opponent] = {}

    def load(self, path: str, source: str | None, function: str | None) -> Reply:
        """Imports a file, or the `source` that stands for it. It must define any `function`."""
        if source is None:
            sys.path.insert(0, os.path.dirname(path))
        self.module.__file__ = path
        sys.modules[self.module.__name__] = self.module
        with io.BytesIO(source.encode()) if source else open(path, "rb") as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
        exec(code, vars(self.module))
        if function and not callable(getattr(self.module, function, None)):
            raise Refusal(f"it defines no function named {function}")
        return "value", None

    def create(self, arguments: list[str], options: dict[str, Any]) -> Reply:
        """Makes the environment, and describes it."""
        env: Any = self.module
        if hasattr(env, "environment"):
            env = env.environment(*arguments, **options)
        elif options:
            raise Refusal(f"it has no environment(**options) to take env.{next(iter(options))}")
        self.env = env = SimpleNamespace(**env) if isinstance(env, dict) else env
        if not callable(getattr(env, "play", None)):
            raise Refusal("it defines no play(setup), and no environment(**options) that has one")
        facts = {key: getattr(env, key) for key in FACTS if getattr(env, key, None) is not None}
        if getattr(env, "opponents", None) is not None:
            facts["opponents"] = list(env.opponents)
        return "value", facts

    def open(self, key: int, *fields: Any) -> Reply:
        setup = Setup(*fields)
        play = self.env.play(setup)
        if not isinstance(play, Generator):
            raise Refusal("play() must be a generator: a plain def that yields each turn")
        self.attempts[key] = Attempt(Scope(setup.instance), play)
        return self.step(key, 0, None)

    def step(self, key: int, step: int, action: Any) -> Reply:
        attempt = self.attempts[key]
        attempt.scope.step = step
        current_scope.set(attempt.scope)
        try:
            attempt.turn = turn = attempt.play.send(action)
        except StopIteration as end:
            del self.attempts[key]
            return "outcome", end.value
        return "opponent" if type(turn) is OpponentTurn else "turn", turn

    def abandon(self, key: int) -> Reply:
        """Ends an attempt early, which runs its `finally` blocks."""
        if attempt := self.attempts.pop(key, None):
            current_scope.set(attempt.scope)
            attempt.play.close()
        return "value", None

    def create_opponent(self, name: str, kind: str, *argument: str) -> Reply:
        if name not in self.opponents:
            self.opponents[name] = self.env.opponents[kind](*argument)
        return "value", None

    def ask_opponent(self, name: str, key: int, seed: int, history: Any) -> Reply:
        """Asks one of the environment's opponents about the turn that an attempt waits at."""
        attempt = self.attempts[key]
        current_scope.set(attempt.scope)
        return "value", self.opponents[name](attempt.turn, Random(seed), history)

    def ceiling(self, contest: dict[str, Any]) -> Reply:
        return "value", self.env.ceiling(contest) if hasattr(self.env, "ceiling") else None

    def opponent(self, turn: Turn, seed: int, history: Any) -> Reply:
        return self.start(self.module.opponent(turn, Random(seed), history))

    def reward(self, instance: int, answer: str, row: dict[str, Any]) -> Reply:
        current_scope.set(Scope(instance, step=1))
        return self.start(self.module.reward(answer, row))

    def start(self, result: Any) -> Reply:
        """Starts what an `async def` returned. `serve` awaits it with the rest of the batch."""
        if not hasattr(result, "__await__"):
            return "value", result
        return "task", self.loop.create_task(result)

    def finish(self, task: asyncio.Task[Any]) -> Reply:
        return "value", self.loop.run_until_complete(task)

    @functools.cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        import asyncio

        return asyncio.new_event_loop()


def describe_error(error: BaseException, path: str | None) -> str:
    """One line for an exception, with the last place in the file at `path` that led to it."""
    if isinstance(error, Refusal):
        return str(error)
    missing = error if isinstance(error, ModuleNotFoundError) else error.__context__
    if isinstance(missing, ModuleNotFoundError) and missing.name and "." not in missing.name:
        package = PIP_NAMES.get(missing.name, missing.name)
        command = f"{shlex.quote(sys.executable)} -m pip install {package}"
        return f'Python has no module "{missing.name}". Install its package, as with: {command}'
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == path and os.path.isfile(path)]
    others = [frame for frame in frames if os.path.isfile(frame.filename)]
    places = [f" ({frame.filename}, line {frame.lineno})" for frame in own or others]
    return f"{type(error).__name__}: {' '.join(str(error).split())}{places[-1] if places else ''}"


def to_plain(value: Any) -> Any:
    """Converts NumPy's and PyTorch's numbers and arrays, for JSON."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


encode = json.JSONEncoder(allow_nan=False, default=to_plain, separators=(",", ":")).encode


def encode_replies(replies: list[Reply]) -> str:
    """A reply that is not JSON becomes an error, and spoils no other."""
    try:
        return encode(replies)
    except (TypeError, ValueError, RecursionError) as error:
        if len(replies) > 1:
            return f"[{','.join(encode_replies([reply])[1:-1] for reply in replies)}]"
        return encode([("error", f"what it gave is not text, finite numbers and lists: {error}")])


def serve(requests: Iterable[bytes], output: io.BufferedWriter, progress: memoryview) -> None:
    """`progress` holds the number of the running call, by which Rematch places a crash or a hang."""
    bridge, count = Bridge(), 0

    def run(number: int, method: str, arguments: list[Any]) -> Reply:
        progress[0] = number
        current_scope.set(None)
        try:
            reply: Reply = getattr(bridge, method)(*arguments)
        except BaseException as error:  # `sys.exit` too
            return "error", describe_error(error, getattr(bridge.module, "__file__", None))
        return reply

    for line in requests:
        calls = json.loads(line)
        replies = [run(number, call[0], call[1:]) for number, call in enumerate(calls, count)]
        for index, (kind, task) in enumerate(replies):
            if kind == "task":
                replies[index] = run(count + index, "finish", [task])
        count += len(calls)
        output.write(f"{encode_replies(replies)}\n".encode())
        output.flush()
    current_scope.set(None)
    if hasattr(bridge.env, "close"):
        bridge.env.close()


def exit_with_parent() -> None:
    """A step that loops would never see its input close."""
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main(progress_path: str) -> None:
    sys.modules["rematch_bridge"] = sys.modules[__name__]
    # The pipes move to descriptors of their own, so that `print` and `input` cannot reach them.
    requests, output = open(os.dup(0), "rb"), open(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = LabelledOutput(open(1, "wb"), "utf-8", "replace", line_buffering=True)
    faulthandler.enable()

    # Ctrl-C reaches this process too, but Rematch needs it until the run is saved.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    threading.Thread(target=exit_with_parent, daemon=True).start()

    with contextlib.suppress(ImportError):
        import numpy.random

        isolate_generator(numpy.random, numpy.random.RandomState)
    isolate_generator(random, Random)

    with open(progress_path, "r+b") as file:
        progress = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
    serve(requests, output, progress)


if __name__ == "__main__":
    main(sys.argv[1])
