"""Measures in transformers how much of the training's change in the logits an export gets wrong.

In: prompts as token ids, and cases with the folders `base`, `exported`, and `adapter` or `trained`.
Out, for each case: the type in which transformers loads the export, and the relative error.
"""

import json
import sys

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@torch.no_grad()
def run(model, prompts):
    return torch.cat([model(torch.tensor([prompt])).logits[0] for prompt in prompts]).double()


def judge(case, prompts):
    base = load(case["base"])
    before = run(base, prompts)
    if "adapter" in case:
        after = run(PeftModel.from_pretrained(base, case["adapter"]), prompts)
    else:
        after = run(load(case["trained"]), prompts)
    exported = AutoModelForCausalLM.from_pretrained(case["exported"], dtype="auto")
    dtype = str(exported.dtype)
    error = (run(exported.float(), prompts) - after).norm() / (after - before).norm()
    return {"dtype": dtype, "error": error.item()}


torch.set_num_threads(1)
job = json.load(sys.stdin)
json.dump([judge(case, job["prompts"]) for case in job["cases"]], sys.stdout)
