"""A Llama or Qwen3 decoder with LoRA in plain PyTorch, written for speed: stacked projections."""

import functools

import torch
import torch.nn.functional as F
from torch.nn.attention.bias import causal_lower_right

BLOCK_ROWS = 192


def normalize(x, gain, epsilon):
    return F.rms_norm(x, x.shape[-1:], gain, epsilon)


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def swiglu(gate_up):
    gate, up = gate_up.chunk(2, -1)
    return F.silu(gate) * up


@functools.lru_cache(256)
def causal_mask(rows, keys, group, dtype):
    mask = torch.full((rows, keys), -torch.inf, dtype=dtype).triu(keys - rows + 1)
    return mask.repeat_interleave(group, 0)


def causal(q, k, v):
    """q[batch, rows, heads, size] are the last rows of k and v[batch, key heads, keys, size].

    On a CPU, plain products on blocks of rows take about 0.6 of the time of PyTorch's fused kernel.
    """
    (batch, rows, heads, size), (_, kv_heads, keys, _) = q.shape, k.shape
    if q.device.type != "cpu":
        mask = causal_lower_right(rows, keys)
        out = F.scaled_dot_product_attention(q.transpose(1, 2), k, v, mask, enable_gqa=True)
        return out.transpose(1, 2)
    q = q.unflatten(2, (kv_heads, -1)).transpose(1, 2).flatten(0, 1)
    k, v, end, outs = k.flatten(0, 1), v.flatten(0, 1), keys - rows, []
    for block in q.split(BLOCK_ROWS, 1):
        end += block.shape[1]
        mask = causal_mask(block.shape[1], end, heads // kv_heads, q.dtype)
        scores = torch.baddbmm(mask, block.flatten(1, 2), k[:, :end].mT, alpha=size**-0.5)
        outs.append(scores.softmax(-1) @ v[:, :end])
    out = torch.cat(outs, 1).view(batch, kv_heads, rows, -1, size)
    return out.transpose(1, 2).flatten(2, 3)


class Linear:
    """Projections of one input as one layer. Its mode is `base`, `merged` or `trained`."""

    def __init__(self, *modules):
        self.weight = torch.cat([module.base_layer.weight for module in modules])
        biases = [module.base_layer.bias for module in modules]
        self.bias = None if biases[0] is None else torch.cat(biases)
        self.scale = modules[0].scaling["default"]
        self.a = torch.cat([module.lora_A["default"].weight for module in modules])
        self.a = self.a.detach().float().requires_grad_()
        self.b = [m.lora_B["default"].weight.detach().float().requires_grad_() for m in modules]

    def factors(self):
        dtype = self.weight.dtype
        return self.a.to(dtype), (self.scale * torch.block_diag(*self.b)).to(dtype)

    def merge(self):
        a, b = self.factors()
        self.merged = torch.addmm(self.weight, b, a)

    def __call__(self, x, mode):
        y = F.linear(x, self.merged if mode == "merged" else self.weight, self.bias)
        if mode != "trained":
            return y
        a, b = self.factors()
        return y.addmm_(F.linear(x, a), b.T)


class Layer:
    def __init__(self, layer):
        attention, mlp = layer.self_attn, layer.mlp
        self.qkv = Linear(attention.q_proj, attention.k_proj, attention.v_proj)
        self.o = Linear(attention.o_proj)
        self.gate_up = Linear(mlp.gate_proj, mlp.up_proj)
        self.down = Linear(mlp.down_proj)
        self.linears = [self.qkv, self.o, self.gate_up, self.down]
        self.head_gains = [
            getattr(attention, name).weight
            for name in ("q_norm", "k_norm")
            if hasattr(attention, name)
        ]
        self.input_gain = layer.input_layernorm.weight
        self.mlp_gain = layer.post_attention_layernorm.weight


class Llama:
    def __init__(self, model, is_compiled):
        """`model` is PEFT's. Compiling fuses each run of element-wise steps."""
        body, self.config = model.get_base_model().model, model.config
        if self.config.model_type not in ("llama", "qwen3"):
            raise ValueError(f"this peer runs only Llama and Qwen3, not {self.config.model_type}")
        self.embedding, self.final_gain = body.embed_tokens.weight, body.norm.weight
        self.head = model.get_output_embeddings().weight
        self.layers = [Layer(layer) for layer in body.layers]
        self.linears = [linear for layer in self.layers for linear in layer.linears]
        positions = torch.arange(self.config.max_position_embeddings, device=self.head.device)
        self.angles = [x[0].chunk(2, -1)[0] for x in body.rotary_emb(self.head, positions[None])]
        self.steps = [normalize, rotate, swiglu]
        if is_compiled:
            torch._dynamo.config.recompile_limit = 64
            self.steps = [torch.compile(step, dynamic=True) for step in self.steps]

    def parameters(self):
        return [factor for linear in self.linears for factor in (linear.a, *linear.b)]

    def __call__(self, ids, positions, places, attend, mode):
        """The final states at `places`. `attend(layer, q, k, v)` takes [tokens, heads, size]."""
        normalize, rotate, swiglu = self.steps
        heads, kv_heads = self.config.num_attention_heads, self.config.num_key_value_heads
        epsilon = self.config.rms_norm_eps
        cos, sin = (table[positions, None] for table in self.angles)
        x = self.embedding[ids]
        for index, layer in enumerate(self.layers):
            qkv = layer.qkv(normalize(x, layer.input_gain, epsilon), mode)
            qk, v = qkv.view(len(x), heads + 2 * kv_heads, -1).split(
                [heads + kv_heads, kv_heads], 1
            )
            if layer.head_gains:
                q, k = (
                    rotate(normalize(part, gain, epsilon), cos, sin)
                    for part, gain in zip(
                        qk.split([heads, kv_heads], 1), layer.head_gains, strict=True
                    )
                )
            else:
                q, k = rotate(qk, cos, sin).split([heads, kv_heads], 1)
            out = attend(index, q, k, v).flatten(1)
            if layer is self.layers[-1]:
                x, out = x[places], out[places]
            x = x + layer.o(out, mode)
            x = x + layer.down(
                swiglu(layer.gate_up(normalize(x, layer.mlp_gain, epsilon), mode)), mode
            )
        return normalize(x, self.final_gain, epsilon)
