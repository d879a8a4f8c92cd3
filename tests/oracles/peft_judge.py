"""Loads a saved model and adapter with transformers and PEFT, and scores one flat row per target.

In: the two folders, texts to tokenize, targets with their contexts, and the clipped objective.
Out: the texts' ids, the adapted model's logits, the clipped loss with the adapter's gradient, and
the base model's likelihood loss with the gradient of all its weights.
"""

import json
import sys

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer


def load_base(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float64)


def logits_of(model, target):
    return model(torch.tensor([target["context"]])).logits[0, -1]


def policy_of(model, target, temperature):
    """The chosen token's log-probability and the entropy, over the allowed tokens."""
    logits = logits_of(model, target)
    allowed = target.get("allowed", list(range(len(logits))))
    log_probs = torch.log_softmax(logits[allowed] / temperature, dim=0)
    return log_probs[allowed.index(target["token"])], -(log_probs.exp() * log_probs).sum()


def likelihood_score(model, target):
    log_prob, entropy = policy_of(model, target, 1)
    return {"loss": -log_prob, "logProb": log_prob, "entropy": entropy}


def clipped_score(model, target, objective):
    with torch.no_grad(), model.disable_adapter():
        reference, _ = policy_of(model, target, objective["temperature"])
    log_prob, entropy = policy_of(model, target, objective["temperature"])
    advantage, clip = target["advantage"], objective["clip"]
    ratio = (log_prob - target["logProb"]).exp()
    loss = torch.maximum(-advantage * ratio, -advantage * ratio.clamp(1 - clip, 1 + clip))
    if advantage < 0:
        loss = loss.clamp(max=-objective["dualClip"] * advantage)
    gap = reference - log_prob
    kl = (gap.exp() - gap - 1).clamp(-10, 10)
    loss = loss - target["entropyWeight"] * entropy + target["klWeight"] * kl
    return {"loss": loss, "logProb": log_prob, "entropy": entropy, "kl": kl}


def differentiate(model, scores):
    torch.stack([score["loss"] for score in scores]).mean().backward()
    return {
        "scores": {key: [score[key].item() for score in scores] for key in scores[0]},
        "gradients": {
            name.replace(".default.", "."): weight.grad.flatten().tolist()
            for name, weight in model.named_parameters()
            if weight.requires_grad
        },
    }


def judge(job):
    targets = job["targets"]
    tokenizer = AutoTokenizer.from_pretrained(job["base"])
    base = load_base(job["base"])
    adapted = PeftModel.from_pretrained(load_base(job["base"]), job["adapter"], is_trainable=True)
    clipped = [clipped_score(adapted, target, job["objective"]) for target in targets]
    return {
        "ids": [tokenizer(text).input_ids for text in job["texts"]],
        "logits": [logits_of(adapted, target).tolist() for target in targets],
        "clipped": differentiate(adapted, clipped),
        "likelihood": differentiate(base, [likelihood_score(base, target) for target in targets]),
    }


torch.set_num_threads(1)
json.dump(judge(json.load(sys.stdin)), sys.stdout)
