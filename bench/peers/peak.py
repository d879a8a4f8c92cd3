"""The machine's measured peak: the best of several large products."""

import torch

from common import DTYPES, now, precisions

settings = precisions


class Peer:
    def __init__(self, setup, setting):
        self.device, self.dtype = setup["device"], DTYPES[setting]

    def run(self, work):
        x = torch.rand(work["size"], work["size"], device=self.device).to(self.dtype)
        # In f32 the first goes to the BLAS and the second to oneDNN. Either can be the faster.
        has_onednn = self.device == "cpu" and torch.backends.mkldnn.is_available()
        ways = [x, x.to_mkldnn()] if has_onednn else [x]
        seconds = []
        for operand in ways * work["repetitions"]:
            started = now(self.device)
            torch.nn.functional.linear(operand, operand)
            seconds.append(now(self.device) - started)
        return {"seconds": {"whole": min(seconds)}, "values": {}}
