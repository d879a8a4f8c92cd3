"""Plays a game with its library alone: `plain_loop.py SPEC EPISODES BATCH`. See overhead.ts.

Each step reads the observation and the legal actions as the library gives them, as any agent must.
An episode is a generator that pauses before each step, so that a batch of them can take turns.
For each line of input it plays the episodes, and prints its steps, reward and CPU seconds as JSON.
"""

import collections
import itertools
import json
import random
import re
import sys
import time


def pick(actions, instance, step):
    return actions[(instance + step * step) % len(actions)]


def openspiel(name):
    import pyspiel

    game = pyspiel.load_game(name)
    is_open = game.get_type().information == pyspiel.GameType.Information.PERFECT_INFORMATION

    def play(instance):
        state, chance, step, first = game.new_initial_state(), random.Random(instance), 0, None
        view = state.observation_string if is_open else state.information_state_string
        while not state.is_terminal():
            if state.is_chance_node():
                actions, weights = zip(*state.chance_outcomes(), strict=True)
                state.apply_action(chance.choices(actions, weights)[0])
                continue
            player = state.current_player()
            first = player if first is None else first
            view(player)
            legal = [(action, state.action_to_string(action)) for action in state.legal_actions()]
            yield
            state.apply_action(pick(legal, instance, step)[0])
            step += 1
        view(first)
        return step, state.returns()[first]

    return play


def textarena(name, actions=None):
    import textarena

    def play(instance):
        env, step, done = textarena.make(name), 0, False
        env.reset(num_players=1 if actions else 2, seed=instance)
        while not done:
            _, text = env.get_observation()
            legal = actions or re.findall(r"\[[^\]]+\]", text.rpartition("Moves:")[2])
            yield
            done, _ = env.step(pick(legal, instance, step))
            step += 1
        return step, env.close()[0][0]

    return play


def gym(name):
    import gymnasium

    idle = [gymnasium.make(name)]
    actions = range(idle[0].action_space.n)

    def play(instance):
        env = idle.pop() if idle else gymnasium.make(name)
        env.reset(seed=instance)
        step, total, terminated, truncated = 0, 0.0, False, False
        while not (terminated or truncated):
            yield
            _, reward, terminated, truncated, _ = env.step(pick(actions, instance, step))
            step, total = step + 1, total + float(reward)
        idle.append(env)
        return step, total

    return play


def play_in_batches(play, episodes, batch):
    waiting, results = map(play, range(episodes)), []
    running = collections.deque(itertools.islice(waiting, batch))
    while running:
        episode = running.popleft()
        try:
            next(episode)
            running.append(episode)
        except StopIteration as end:
            results.append(end.value)
            running.extend(itertools.islice(waiting, 1))
    return results


if __name__ == "__main__":
    options, episodes, batch = map(json.loads, sys.argv[1:])
    library, name = options.pop("name").split(":")
    play = {"openspiel": openspiel, "textarena": textarena, "gym": gym}[library](name, **options)
    for _ in sys.stdin:
        start = time.process_time()
        steps, rewards = zip(*play_in_batches(play, episodes, batch), strict=True)
        seconds = time.process_time() - start
        print(
            json.dumps({"steps": sum(steps), "reward": sum(rewards), "seconds": seconds}),
            flush=True,
        )
