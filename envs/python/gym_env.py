"""`gym:ID`: a Gymnasium task, with its observations and actions as text."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy
from gymnasium import spaces

from rematch_bridge import Play, Refusal, Setup, Turn

MAX_TURNS = 4096
MAX_NUMBERS = 256
DEFAULT_STEPS = 200

# A row of a list or a table in a task's documentation: `- 0: Move left` or `| 0 | apply torque |`.
DOCUMENTED_ACTION = re.compile(r"^\s*[-|]\s*(\d+)\s*[:|]\s*([^|\n]*[^|\s])", re.MULTILINE)


def documentation(env: Any, heading: str) -> str:
    text = inspect.cleandoc(type(env.unwrapped).__doc__ or "")
    section = re.search(rf"^ *## {heading}\n(.*?)(?=^ *## |\Z)", text, re.MULTILINE | re.DOTALL)
    return section[1].strip() if section else ""


def name_actions(env: Any) -> list[str]:
    """The words that a task has for its discrete actions, or else their numbers."""
    numbers = [str(env.action_space.start + index) for index in range(env.action_space.n)]
    if hasattr(env.unwrapped, "get_action_meanings"):
        names = list(env.unwrapped.get_action_meanings())
    else:
        documented = dict(DOCUMENTED_ACTION.findall(documentation(env, "Action Space")))
        names = list(documented.values()) if list(documented) == numbers else []
    return names if len(set(names)) == len(numbers) else numbers


def action_ranges(space: Any, decimals: int) -> list[dict[str, Any]]:
    if isinstance(space, spaces.Box):
        if not space.is_bounded():
            raise Refusal(f"its actions have no bounds: {space}")
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = numpy.zeros(space.shape, int), numpy.ones(space.shape, int)
    else:
        raise Refusal(f"its actions are neither discrete nor an array of numbers: {space}")
    places = decimals if numpy.issubdtype(low.dtype, numpy.floating) else 0
    # Through text, the f32 nearest to 0.4 becomes 0.4.
    return [
        {"min": float(str(least)), "max": float(str(most)), "decimals": places}
        for least, most in zip(low.flat, high.flat, strict=True)
    ]


def create_writer(space: Any, decimals: int) -> Callable[[Any], str]:
    """Makes the function that writes a space's observations as text."""
    if isinstance(space, spaces.Discrete | spaces.Text):
        return str
    if isinstance(space, spaces.Tuple):
        parts = [create_writer(part, decimals) for part in space]
        return lambda value: " ".join(write(value[at]) for at, write in enumerate(parts))
    if isinstance(space, spaces.Dict):
        fields = {key: create_writer(part, decimals) for key, part in space.items()}
        return lambda value: "\n".join(f"{key}: {fields[key](value[key])}" for key in fields)
    if not isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        raise Refusal(f"its observations cannot be written as text: {space}")
    if (size := math.prod(space.shape)) > MAX_NUMBERS:
        raise Refusal(f"an observation has {size} numbers, and the limit is {MAX_NUMBERS}")
    places = decimals if numpy.issubdtype(space.dtype, numpy.floating) else 0
    template, zero = " ".join([f"%.{places}f"] * size), f"{0:.{places}f}"
    return lambda value: (template % tuple(numpy.asarray(value).ravel().tolist())).replace(
        f"-{zero}", zero
    )


class GymTask:
    def __init__(
        self,
        name: str,
        /,
        decimals: int = 2,
        repeat: int = 1,
        winReward: float | None = None,
        **options: Any,
    ) -> None:
        if type(decimals) is not int or not 0 <= decimals <= 6:
            raise Refusal("env.decimals must be a whole number from 0 to 6")
        if type(repeat) is not int or repeat < 1:
            raise Refusal("env.repeat must be a whole number from 1")
        if not isinstance(winReward, int | float | None):
            raise Refusal("env.winReward must be a number")
        self.name, self.options, self.repeat = name, options, repeat
        try:
            env: Any = gymnasium.make(name, **options)
        except gymnasium.error.Error as error:
            raise Refusal(str(error)) from error
        # Making a task takes far longer than playing it, and a seeded reset starts it afresh.
        self.idle = [env]
        self.space = env.action_space
        self.write = create_writer(env.observation_space, decimals)
        is_discrete = isinstance(self.space, spaces.Discrete)
        self.names = name_actions(env) if is_discrete else []
        self.indices = {name: int(self.space.start) + at for at, name in enumerate(self.names)}
        self.numbers = None if is_discrete else action_ranges(self.space, decimals)
        self.win_reward = next(
            x for x in (winReward, env.spec.reward_threshold, 1) if x is not None
        )

        sections = [documentation(env, heading) for heading in ("Description", "Observation Space")]
        self.rules = {"terse": name, "full": "\n\n".join(filter(None, sections)) or name}
        steps = env.spec.max_episode_steps or DEFAULT_STEPS
        self.defaults = {"maxTurns": min(math.ceil(steps / repeat), MAX_TURNS)}

    def play(self, setup: Setup) -> Play:
        env = self.idle.pop() if self.idle else gymnasium.make(self.name, **self.options)
        try:
            observation, info = env.reset(seed=setup.instance)
            reward = total = 0.0
            terminated = truncated = False
            while not (terminated or truncated):
                turn: Turn = {"observation": self.write(observation), "actions": self.legal(info)}
                if reward:
                    turn["reward"] = reward
                if self.numbers:
                    turn["numbers"] = self.numbers
                action = self.read((yield turn))
                reward = 0.0
                for _ in range(self.repeat):
                    observation, earned, terminated, truncated, info = env.step(action)
                    reward += float(earned)
                    if terminated or truncated:
                        break
                total += reward
        finally:
            self.idle.append(env)
        text = f"{self.write(observation)}\nTotal reward: {total:.4g}"
        return {"observation": text, "reward": reward, "won": total >= self.win_reward}

    def legal(self, info: dict[str, Any]) -> list[str]:
        if not self.names or (mask := info.get("action_mask")) is None:
            return self.names
        return [name for name, is_legal in zip(self.names, mask, strict=True) if is_legal]

    def read(self, answer: str) -> Any:
        if self.names:
            return self.indices[answer]
        values = [float(word) for word in answer.split()]
        return numpy.array(values, self.space.dtype).reshape(self.space.shape)

    def close(self) -> None:
        for env in self.idle:
            env.close()


environment = GymTask
