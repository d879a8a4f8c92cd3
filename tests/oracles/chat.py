"""Encodes texts and chats with transformers, which can also give the last chat's logits."""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


@torch.no_grad()
def last_logits(folder, ids):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model(torch.tensor([ids])).logits[0, -1].tolist()


def judge(case):
    tokenizer = AutoTokenizer.from_pretrained(case["folder"])
    chats = [
        tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False, enable_thinking=case["thinking"]
        )
        for messages in case["chats"]
    ]
    verdict = {
        "chats": chats,
        "chatIds": [tokenizer.encode(chat, add_special_tokens=False) for chat in chats],
        "ids": [tokenizer.encode(text, add_special_tokens=False) for text in case["texts"]],
    }
    if case.get("logits"):
        verdict["logits"] = last_logits(case["folder"], verdict["chatIds"][-1])
    return verdict


torch.set_num_threads(1)
json.dump([judge(case) for case in json.load(sys.stdin)], sys.stdout)
