"""Plays episodes with a library alone, one after another, for the bridge to be compared with."""

import json
import sys


def textarena(name, instance, actions):
    import textarena

    env = textarena.make(name)
    env.reset(num_players=1, seed=instance)
    for action in actions:
        env.step(action)
    return {"text": "\n".join(text for _, text in env.state.logs), "reward": env.close()[0][0]}


def gym(name, instance, actions):
    import gymnasium
    import numpy

    env = gymnasium.make(name)
    observations, total = [env.reset(seed=instance)[0]], 0.0
    for action in actions:
        observation, reward, *_ = env.step(
            numpy.float32(action) if type(action) is list else action
        )
        observations.append(observation)
        total += float(reward)
    return {"observations": [numpy.ravel(one).tolist() for one in observations], "reward": total}


if __name__ == "__main__":
    request = json.load(sys.stdin)
    library, name = request["name"].split(":")
    play = {"textarena": textarena, "gym": gym}[library]
    print(json.dumps([play(name, **episode) for episode in request["episodes"]]))
