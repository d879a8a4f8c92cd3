"""The toolkit's kernels in PyTorch, in float64 and with autograd.

Reads a JSON list of cases on stdin, and prints each one's results as flat lists.
"""

import json
import sys
from collections import defaultdict

import torch
from torch.nn.functional import linear, scaled_dot_product_attention


def tensor(values, *shape):
    return torch.tensor(values, dtype=torch.float64).reshape(shape).requires_grad_()


def ancestor_mask(parents):
    mask = torch.zeros(len(parents), len(parents), dtype=torch.bool)
    for token in range(len(parents)):
        ancestor = token
        while ancestor >= 0:
            mask[token, ancestor] = True
            ancestor = parents[ancestor]
    return mask


def attention(inputs, shape):
    parents = shape.get("parents")
    tokens = len(parents) if parents else shape["tokens"]
    q, k, v, d_out = (
        tensor(inputs[name], shape.get("batch", 1), tokens, -1, shape["headDim"])
        for name in ("q", "k", "v", "dOut")
    )
    out = scaled_dot_product_attention(
        *(x.transpose(1, 2) for x in (q, k, v)),
        attn_mask=ancestor_mask(parents) if parents else None,
        is_causal=not parents,
        scale=shape.get("scale"),
        enable_gqa=True,
    ).transpose(1, 2)
    out.backward(d_out)
    return {"out": out, "dq": q.grad, "dk": k.grad, "dv": v.grad}


def lora(inputs, shape):
    x, weight, a = (tensor(inputs[name], -1, shape["inputs"]) for name in ("x", "weight", "a"))
    b = tensor(inputs["b"], -1, shape["rank"])
    bias = tensor(inputs["bias"], -1) if "bias" in inputs else None
    y = linear(x, weight, bias) + shape.get("scale", 1) * linear(linear(x, a), b)
    y.backward(tensor(inputs["dy"], *y.shape))
    return {"y": y, "dx": x.grad, "da": a.grad, "db": b.grad}


def centre(values, keys, standardize, keeps_lone):
    values, members = tensor(values, -1).detach(), defaultdict(list)
    for row, key in enumerate(keys):
        members[key].append(row)
    terms = values.clone() if keeps_lone else torch.zeros_like(values)
    for rows in members.values():
        if len(rows) > 1:
            peers = values[rows]
            terms[rows] = (peers - peers.mean()) / (peers.std() + 1e-6 if standardize else 1)
    return terms


def advantages(inputs, _shape):
    keys = list(zip(inputs["groups"], inputs["opponents"], inputs["anchors"], strict=True))
    standardize = inputs["standardize"]
    episode = centre(inputs["scores"], [key[:2] for key in keys], standardize, keeps_lone=True)
    step = centre(inputs["returns"], keys, standardize, keeps_lone=False)
    return {"advantages": episode + inputs["stepWeight"] * step, "episode": episode, "step": step}


KERNELS = {"causal": attention, "tree": attention, "lora": lora, "advantages": advantages}

results = [KERNELS[case["kind"]](case["inputs"], case["shape"]) for case in json.load(sys.stdin)]
print(json.dumps([{name: x.flatten().tolist() for name, x in one.items()} for one in results]))
