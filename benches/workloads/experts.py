"""These workloads train a mixture of experts, in which each token goes to 2 of 16."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .blocks import TINY, Block, Decoder, MakeLinear, MakeMlp, Mlp, Sizes
from .measure import Setup, Steps
from .speedups import compiled_part
from .tokens import token_batch
from .training import train_language

EXPERTS = 16
CHOSEN = 2


class Experts(nn.Module):  # type: ignore[misc,unused-ignore]
    """Routes the tokens, and gives the mixed outputs and the loss that balances the load."""

    def __init__(self, width: int, linear: MakeLinear) -> None:
        super().__init__()
        self.router = linear(width, EXPERTS)

    def mix(self, x: Tensor, weights: Tensor, choices: Tensor, counts: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = self.router(x).softmax(1, dtype=torch.float32)
        weights, choices = probabilities.topk(CHOSEN)
        weights, choices = (weights / weights.sum(1, keepdim=True)).view(-1, 1), choices.flatten()
        counts = (choices[:, None] == torch.arange(EXPERTS, device=x.device)).sum(0)
        mixed = self.mix(x, weights, choices, counts)
        return mixed, (probabilities.mean(0) * counts * EXPERTS / len(choices)).sum()


class LoopedExperts(Experts):
    """Loops over the experts, as Mixtral does in `transformers`."""

    def __init__(self, width: int, hidden: int, linear: MakeLinear) -> None:
        super().__init__(width, linear)
        self.experts = nn.ModuleList(Mlp(width, hidden, linear) for _ in range(EXPERTS))

    def mix(self, x: Tensor, weights: Tensor, choices: Tensor, counts: Tensor) -> Tensor:
        total = torch.zeros_like(x)
        for index, expert in enumerate(self.experts):
            (found,) = torch.where(choices == index)
            if len(found):
                total.index_add_(0, found // CHOSEN, expert(x[found // CHOSEN]) * weights[found])
        return total


class GroupedExperts(Experts):
    """Sorts once and takes three grouped products, as torchtitan does."""

    def __init__(self, width: int, hidden: int, linear: MakeLinear) -> None:
        super().__init__(width, linear)
        self.gate, self.up, self.down = (
            nn.Parameter(torch.randn(EXPERTS, outputs, inputs) * 0.02)
            for inputs, outputs in [(width, hidden), (width, hidden), (hidden, width)]
        )

    def mix(self, x: Tensor, weights: Tensor, choices: Tensor, counts: Tensor) -> Tensor:
        order, ends = choices.argsort(), counts.cumsum(0, dtype=torch.int32)

        def product(rows: Tensor, weight: Tensor) -> Tensor:
            return torch._grouped_mm(rows, weight.bfloat16().mT, offs=ends)

        rows = x.bfloat16()[order // CHOSEN]
        y = product(F.silu(product(rows, self.gate)) * product(rows, self.up), self.down)
        return torch.zeros_like(x).index_add(0, order // CHOSEN, y * weights[order])


def layer(block: Block, x: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    x = block.attention(x, cos, sin, None)
    mixed, imbalance = block.mlp(block.norm2(x).flatten(0, 1))
    return x + mixed.view_as(x), imbalance


def moe(setup: Setup, experts: MakeMlp) -> Steps:
    full = Sizes(32768, width=1024, hidden=2048, heads=16, kv_heads=4, head=64, layers=4)
    sizes, (batch, length) = setup.size(full, TINY), setup.size((8, 1024), (2, 48))
    model = Decoder(sizes, length, mlp=experts)
    forward, loss = compiled_part(layer, setup), compiled_part(Decoder.loss, setup)

    def loss_of() -> Tensor:
        inputs, targets = token_batch(batch, length, sizes.vocabulary, setup.device)
        x = model.tokens(inputs)
        balance: Tensor | float = 0
        for block in model.blocks:
            x, imbalance = forward(block, x, model.cos, model.sin)
            balance = balance + imbalance
        return loss(model, x, targets) + 0.01 * balance

    return train_language(model, loss_of, setup)
