"""A MAGE iteration on the tokens that Rematch played, for both of its peers.

Every token is really sampled, and then play goes on with the recorded one. The game, the tokenizer
and the advantages cost the peer nothing, and no pass recomputes the old log-probabilities.

A turn, or a row, is `tokens` and `decisions`, each of which follows the token at its `position`.
"""

import torch

from common import Start, now

# Rows of like length are padded together up to this many tokens. A CPU is busy with one long row.
CPU_BATCH_TOKENS = 1024
GPU_BATCH_TOKENS = 16384


def policies(head, hidden, decisions):
    """Yields some decisions' indices, log-probabilities and chosen columns: moves, then text."""
    moves = [i for i, decision in enumerate(decisions) if "allowed" in decision]
    text = [i for i, decision in enumerate(decisions) if "allowed" not in decision]
    if moves:
        tokens = sorted({token for i in moves for token in decisions[i]["allowed"]})
        barred = [[token not in decisions[i]["allowed"] for token in tokens] for i in moves]
        logits = hidden[moves].float() @ head[tokens].float().T
        logits = logits.masked_fill(torch.tensor(barred, device=head.device), -1e30)
        yield moves, logits.log_softmax(-1), [tokens.index(decisions[i]["token"]) for i in moves]
    if text:
        logits = torch.nn.functional.linear(hidden[text], head).float()
        yield text, logits.log_softmax(-1), [decisions[i]["token"] for i in text]


def chosen_of(log_probs, columns):
    return log_probs[range(len(columns)), columns]


def waves(rollouts):
    """Turns that are played together, by rollout. Reflections wait until no move does."""
    queues = {index: list(turns) for index, turns in enumerate(rollouts)}
    while queues := {index: queue for index, queue in queues.items() if queue}:
        moving = [index for index, queue in queues.items() if "allowed" in queue[0]["decisions"][0]]
        yield {index: queues[index].pop(0) for index in moving or queues}


def batches(rows, device, limit):
    """Yields token ids, padded on the right, with their decisions and where those sit."""
    rows = sorted(rows, key=lambda row: len(row["tokens"]), reverse=True)
    while rows:
        length = len(rows[0]["tokens"])
        count = max(1, limit // length)
        batch, rows = rows[:count], rows[count:]
        ids = [row["tokens"] + [0] * (length - len(row["tokens"])) for row in batch]
        decisions = [decision for row in batch for decision in row["decisions"]]
        places = [n * length + d["position"] for n, r in enumerate(batch) for d in r["decisions"]]
        yield torch.tensor(ids, device=device), decisions, places


def tethered(rows):
    """The parts of rows that the reference model must score."""
    for row in rows:
        if decisions := [decision for decision in row["decisions"] if decision["klWeight"] > 0]:
            yield {"tokens": row["tokens"][: decisions[-1]["position"] + 1], "decisions": decisions}


def losses(log_probs, columns, decisions, update):
    """Each decision's loss, entropy and KL."""
    keys = ("advantage", "logProb", "reference", "entropyWeight", "klWeight")
    table = torch.tensor([[d.get(key, 0.0) for d in decisions] for key in keys])
    advantage, sampled, reference, entropy_weight, kl_weight = table.to(log_probs.device)
    log_prob = chosen_of(log_probs, columns)
    ratio = (log_prob - sampled).exp()
    clipped = ratio.clamp(1 - update["clip"], 1 + update["clip"])
    gain = torch.maximum(-advantage * ratio, -advantage * clipped)
    gain = torch.where(advantage < 0, torch.minimum(gain, -update["dualClip"] * advantage), gain)
    with torch.set_grad_enabled(any(d["entropyWeight"] for d in decisions)):
        entropy = -(log_probs.exp() * log_probs).sum(-1)
    gap = (reference - log_prob) * (kl_weight > 0)
    kl = (gap.exp() - gap - 1).clamp(max=10)
    return torch.stack([gain - entropy_weight * entropy + kl_weight * kl, entropy, kl])


class Iteration:
    """A peer adds `sampler(rollouts)`, `rows_of(turns)` and `hidden(ids, places, adapted)`."""

    def __init__(self, device, head, parameters):
        self.device = device
        self.head = head
        self.start = Start(parameters)
        self.batch_tokens = CPU_BATCH_TOKENS if device == "cpu" else GPU_BATCH_TOKENS

    @torch.inference_mode()
    def roll_out(self, rollouts):
        sampler, log_probs = self.sampler(rollouts), []
        for wave in waves(rollouts):
            sampler.begin(wave)
            for step in range(max(len(turn["decisions"]) for turn in wave.values())):
                live = {
                    i: t["decisions"][step] for i, t in wave.items() if step < len(t["decisions"])
                }
                contexts = {i: wave[i]["tokens"][: d["position"] + 1] for i, d in live.items()}
                hidden = sampler.advance(contexts)
                for _, policy, columns in policies(self.head, hidden, list(live.values())):
                    # Several times faster than torch.multinomial.
                    draws = torch.rand(len(columns), 1, device=self.device)
                    torch.searchsorted(policy.exp().cumsum(-1), draws).tolist()
                    log_probs.append(chosen_of(policy, columns))
        return torch.cat(log_probs).mean().item()

    @torch.no_grad()
    def score_reference(self, rows):
        for ids, decisions, places in batches(tethered(rows), self.device, self.batch_tokens):
            hidden = self.hidden(ids, places, adapted=False)
            for indices, policy, columns in policies(self.head, hidden, decisions):
                for index, value in zip(indices, chosen_of(policy, columns).tolist(), strict=True):
                    decisions[index]["reference"] = value

    def learn(self, rollouts, update):
        """One minibatch, as the work is one group."""
        parameters = self.start.parameters
        optimizer = torch.optim.AdamW(
            parameters, update["learningRate"], weight_decay=update["weightDecay"], fused=True
        )
        rows = [row for turns in rollouts for row in self.rows_of(turns)]
        count = sum(len(row["decisions"]) for row in rows)
        self.score_reference(rows)
        totals = 0
        for ids, decisions, places in batches(rows, self.device, self.batch_tokens):
            hidden = self.hidden(ids, places, adapted=True)
            sums = sum(
                losses(policy, columns, [decisions[i] for i in indices], update).sum(-1)
                for indices, policy, columns in policies(self.head, hidden, decisions)
            )
            (sums[0] / count).backward()
            totals += sums.detach()
        norm = torch.nn.utils.clip_grad_norm_(parameters, update["maxGradNorm"])
        optimizer.step()
        optimizer.zero_grad()
        loss, entropy, kl = totals.tolist()
        with_kl = sum(len(row["decisions"]) for row in tethered(rows))
        values = {"loss": loss / count, "entropy": entropy / count, "kl": kl / max(1, with_kl)}
        return {**values, "gradNorm": norm.item()}, sum(len(row["tokens"]) for row in rows)

    def run(self, work):
        """Times the work with the largest batches that the card's memory takes."""
        while True:
            try:
                return self.time(work)
            except torch.OutOfMemoryError:
                if self.batch_tokens <= CPU_BATCH_TOKENS:
                    raise
            finally:
                # Rematch runs next, on the same card.
                if self.device != "cpu":
                    torch.accelerator.empty_cache()
            self.batch_tokens //= 2
            for parameter in self.start.parameters:
                parameter.grad = None

    def time(self, work):
        self.start.restore()
        started = now(self.device)
        log_prob = self.roll_out(work["rollouts"])
        played = now(self.device)
        values, tokens = self.learn(work["rollouts"], work["update"])
        ended = now(self.device)
        return {
            "seconds": {"whole": ended - started, "update": ended - played},
            "values": {**values, "logProb": log_prob},
            "tokens": tokens,
        }
