"""Runs the loop in an export's model card, as a user would, and records what the model is asked.

In, for each case: the export's `folder`, the `turns` of an attempt, its `task` and `outcome`, and
`replies` that stand in for the model, or a server's `url`, or neither for the folder's own model.
Out, for each case: every chat with its reply, and the actions that were played.
"""

import contextlib
import json
import re
import sys
from itertools import cycle
from pathlib import Path


class Script:
    def __init__(self, case):
        self.case, self.played = case, []

    def reset(self):
        self.turns = iter(self.case["turns"])
        return next(self.turns)

    def step(self, action):
        self.played.append(action)
        return next(self.turns, (self.case["outcome"], None))


def judge(case):
    card = (Path(case["folder"]) / "README.md").read_text(encoding="utf-8")
    sys.modules.pop("agent", None)
    sys.path.insert(0, case["folder"])
    names = {}
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], names)  # noqa: S102

    replies, chats, env = cycle(case.get("replies", [])), [], Script(case)
    if "url" in case:
        model = names["server_model"](case["url"])
    else:
        model = (lambda *_: next(replies)) if "replies" in case else names["local_model"]()

    def recorded(messages, limit, choices):
        chats.append({"messages": messages, "reply": model(messages, limit, choices)})
        return chats[-1]["reply"]

    with contextlib.redirect_stdout(sys.stderr):
        names["play"](env, recorded, task=case["task"])
    return {"chats": chats, "played": env.played}


json.dump([judge(case) for case in json.load(sys.stdin)], sys.stdout)
