"""Plays an agent that Rematch trained, with its memory. agent.json holds its prompts."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

FOLDER = Path(__file__).resolve().parent
SPEC = json.loads((FOLDER / "agent.json").read_text(encoding="utf-8"))
IS_FREE = SPEC["mode"] == "free"
JSON_HEADERS = {"Content-Type": "application/json"}

Messages = list[dict[str, str]]
# Writes a reply of at most so many tokens. If there are choices, the reply is one of them.
Model = Callable[[Messages, int, Sequence[str]], str]


class Agent:
    """Remembers its attempts at one task. Make a new one for each task or opponent."""

    def __init__(self, model: Model, task: str = "") -> None:
        self.model = model
        self.system = "\n\n".join(filter(None, [SPEC["system"], task])).strip()
        self.reflections: list[str] = []
        self.attempt = 1
        self.history: Messages = []
        # The lines of the next user message, and the legal actions as they were last listed.
        self.pending: list[str] = []
        self.listing = ""

    def act(
        self, observation: str, actions: Sequence[str], accepts: Callable[[str], bool] | None = None
    ) -> str | None:
        """Returns a legal action, or None if too many replies in a row named none.

        With no actions, any text is legal. If the agent writes part of an action itself, list its
        form, such as `search[…]` or `(0 to 9)`, and let `accepts` say whether a text is legal.
        """
        legal = {plain(action): action for action in actions}
        choices = () if IS_FREE or accepts else actions
        for _ in range(SPEC["maxInvalid"]):
            listing = list_actions(actions)
            self.pending += [observation, "" if listing == self.listing else listing]
            self.listing = listing
            named = self._ask("action", SPEC["replyTokens"], choices)
            action = named if named in actions else legal.get(plain(named))
            if named and action is None and (accepts(named) if accepts else not actions):
                action = named
            self._say("assistant", in_tags(action or named, "action"))
            if action is not None:
                return action
            observation = SPEC["refusal"]
        return None

    def reflect(self, outcome: str) -> str | None:
        """Ends an attempt. Returns the agent's reflection, if its memory holds reflections."""
        memory, reflection = SPEC["memory"], None
        self.pending.append(outcome)
        if memory in ("both", "reflection"):
            self.pending.append(SPEC["reflect"])
            reflection = self._ask("remark", SPEC["reflectionTokens"], ())
            self.reflections.append(in_tags(reflection, "remark"))
            self._say("assistant", self.reflections[-1])
        if memory in ("reflection", "none"):
            self._restart()
        if memory != "none":
            self.attempt += 1
            self.pending.append(SPEC["attempt"].format(self.attempt))
        return reflection

    def _restart(self) -> None:
        self.history, self.pending, self.listing = [], [], ""
        for number, reflection in enumerate(self.reflections, 1):
            self._say("user", SPEC["recall"].format(number))
            self._say("assistant", reflection)

    def _say(self, role: str, text: str) -> None:
        self.history.append({"role": role, "content": text.strip()})

    def _ask(self, tag: str, limit: int, choices: Sequence[str]) -> str:
        """Sends the pending lines, and returns the part of the reply that counts."""
        self._say("user", "\n".join(filter(None, self.pending)))
        self.pending = []
        first, *rest = self.history
        if SPEC["hasSystemRole"]:
            opening = [{"role": "system", "content": self.system}, first]
        else:
            opening = [{"role": "user", "content": f"{self.system}\n\n{first['content']}"}]
        reply = self.model(opening + rest, limit, choices)
        if IS_FREE:
            answer = reply.split("</think>")[-1].split("<think>")[0]
            last = re.match(f".*<{tag}>(.*)</{tag}>", answer, re.DOTALL)
            reply = last[1] if last else ""
        return reply.strip()


def plain(action: str) -> str:
    return " ".join(action.lower().split())


def in_tags(text: str, tag: str) -> str:
    return f"<{tag}>{text}</{tag}>" if IS_FREE else text


def list_actions(actions: Sequence[str]) -> str:
    if not actions:
        return ""
    if IS_FREE and len(actions) <= SPEC["maxTaggedActions"]:
        return "\n".join(["Actions:", *(in_tags(action, "action") for action in actions)])
    return "Actions: " + " | ".join(actions)


def server_model(url: str = "http://127.0.0.1:8080/v1") -> Model:
    """The model behind llama.cpp's server, which takes its sampling from the GGUF file."""

    def write(messages: Messages, limit: int, choices: Sequence[str]) -> str:
        body: dict[str, Any] = {"messages": messages, "max_tokens": limit}
        if choices:
            texts = (json.dumps(SPEC["replyLead"] + text, ensure_ascii=False) for text in choices)
            body["grammar"] = "root ::= " + " | ".join(texts)
        request = Request(f"{url}/chat/completions", json.dumps(body).encode(), JSON_HEADERS)
        try:
            with urlopen(request) as answer:
                return str(json.load(answer)["choices"][0]["message"]["content"] or "")
        except HTTPError as error:
            # llama.cpp fails on a reply that is not valid UTF-8, and then quotes it in its error.
            message = json.load(error)["error"]["message"]
            if reply := re.match(r"Failed to parse input at pos \d+: (.*)", message, re.DOTALL):
                return reply[1]
            raise RuntimeError(message) from error

    return write


def local_model() -> Model:
    """The model or the adapter in this folder, in transformers."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

    loader: Any = AutoModelForCausalLM
    if (FOLDER / "adapter_config.json").exists():
        from peft import AutoPeftModelForCausalLM

        loader = AutoPeftModelForCausalLM
    model = loader.from_pretrained(str(FOLDER), dtype=torch.float32)
    settings = GenerationConfig.from_pretrained(FOLDER)
    tokenizer = AutoTokenizer.from_pretrained(FOLDER)

    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False))

    def write(messages: Messages, limit: int, choices: Sequence[str]) -> str:
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        prompt = encode(text)
        paths = []
        for choice in choices:
            whole = encode(text + SPEC["replyLead"] + choice)
            path = whole if whole[: len(prompt)] == prompt else prompt + encode(choice)
            paths.append(path + settings.eos_token_id[:1])

        def allowed(_: int, ids: Any) -> list[int]:
            return [path[len(ids)] for path in paths if path[: len(ids)] == ids.tolist()]

        settings.update(max_new_tokens=limit, repetition_penalty=1.0)
        [ids] = model.generate(
            input_ids=torch.tensor([prompt]),
            attention_mask=torch.ones(1, len(prompt)),
            generation_config=settings,
            prefix_allowed_tokens_fn=allowed if choices else None,
        ).tolist()
        reply = [id for id in ids[len(prompt) :] if id not in settings.eos_token_id]
        opening = "<think>" if IS_FREE and SPEC["opensThinking"] else ""
        return opening + str(tokenizer.decode(reply))

    return write
