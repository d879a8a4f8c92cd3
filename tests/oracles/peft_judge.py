"""Scores one flat row per target with transformers and PEFT.

In: targets with their contexts, the clipped objective, and the models to judge:
  saved     our own model and adapter folders, with texts to tokenize
  made      configs from which transformers and PEFT make random models and adapters, and save them
  exported  folders to load, with or without an adapter
  real      a model of the hub, and a prompt
Out, for the first two: the adapted model's logits, the clipped loss with the adapter's gradient,
and the base model's likelihood loss with the gradient of all its weights. For a bf16 model, also
PyTorch's results when it computes in bf16.
"""

import json
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer


def load_base(folder, dtype=torch.float64):
    model, faults = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, output_loading_info=True
    )
    assert not any(faults.values()), faults
    return model


def logits_of(model, target):
    return model(torch.tensor([target["context"]])).logits[0, -1]


def policy_of(model, target, temperature):
    """The chosen token's log-probability and the entropy, over the allowed tokens."""
    logits = logits_of(model, target).double()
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
    advantage = target["advantage"]
    low, high = 1 - objective["clip"], 1 + objective["clipHigh"]
    ratio = (log_prob - target["logProb"]).exp()
    loss = torch.maximum(-advantage * ratio, -advantage * ratio.clamp(low, high))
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


def judge_folders(folders, targets, objective):
    base = load_base(folders["base"])
    adapted = PeftModel.from_pretrained(
        load_base(folders["base"]), folders["adapter"], is_trainable=True
    )
    clipped = [clipped_score(adapted, target, objective) for target in targets]
    return {
        "logits": [logits_of(adapted, target).tolist() for target in targets],
        "clipped": differentiate(adapted, clipped),
        "likelihood": differentiate(base, [likelihood_score(base, target) for target in targets]),
    }


def imitate_with_adapter(folders, targets, dtype):
    """The likelihood loss and the adapter's gradient. PEFT keeps the adapter in f32 or wider."""
    adapted = PeftModel.from_pretrained(
        load_base(folders["base"], dtype), folders["adapter"], is_trainable=True
    )
    return differentiate(adapted, [likelihood_score(adapted, target) for target in targets])


def judge_rounding(folders, targets):
    return {
        "exact": imitate_with_adapter(folders, targets, torch.float64),
        "bf16": imitate_with_adapter(folders, targets, torch.bfloat16),
    }


def randomize(model):
    """Leaves no weight at a neutral value, where a wrong use of it would not show."""
    for name, weight in model.named_parameters():
        if not weight.requires_grad:
            continue
        if weight.dim() == 1:
            torch.nn.init.normal_(weight, 0 if name.endswith("bias") else 1, 0.2)
        else:
            torch.nn.init.normal_(
                weight, 0, (0.5 if "lora" in name else 1) / weight.shape[1] ** 0.5
            )


def make(case):
    dtype = getattr(torch, case["dtype"])
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**case["config"]))
    randomize(model)
    model.to(dtype).save_pretrained(case["base"], max_shard_size=case["shardSize"])
    adapted = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **case["lora"]))
    randomize(adapted)
    adapted.to(dtype).save_pretrained(case["adapter"])
    return case


@torch.no_grad()
def judge_export(case, targets):
    if case["isAdapter"]:
        model = AutoPeftModelForCausalLM.from_pretrained(case["folder"], dtype=torch.float64)
    else:
        model = load_base(case["folder"])
    return [policy_of(model, target, 1)[0].item() for target in targets]


@torch.no_grad()
def judge_real(case):
    # By name, since a mirror may not be able to list a model's files.
    (folder,) = {str(Path(hf_hub_download(case["id"], file)).parent) for file in case["files"]}
    model, tokenizer = load_base(folder, torch.float32), AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": case["prompt"]}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    ids = model.generate(**prompt, do_sample=False, max_new_tokens=case["maxTokens"])[0].tolist()
    length = prompt.input_ids.shape[1]
    return {
        "folder": folder,
        "prompt": ids[:length],
        "logits": model(**prompt).logits[0, -1].tolist(),
        "bf16Logits": load_base(folder, torch.bfloat16)(**prompt).logits[0, -1].tolist(),
        "reply": ids[length:],
    }


def judge(job):
    targets, objective = job["targets"], job["objective"]
    tokenizer = AutoTokenizer.from_pretrained(job["saved"]["base"])
    return {
        "ids": [tokenizer(text).input_ids for text in job["saved"]["texts"]],
        "saved": judge_folders(job["saved"], targets, objective),
        "made": [
            judge_folders(make(case), targets[: case["targets"]], objective) for case in job["made"]
        ],
        "rounded": [
            judge_rounding(case, targets) if case["dtype"] == "bfloat16" else None
            for case in job["made"]
        ],
        "exported": [judge_export(case, targets) for case in job["exported"]],
        "real": judge_real(job["real"]),
    }


torch.set_num_threads(1)
torch.manual_seed(0)
json.dump(judge(json.load(sys.stdin)), sys.stdout)
