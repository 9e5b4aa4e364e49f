"""The language models draw their tokens from here, and embed them."""

from functools import cache

import torch
from torch import Tensor, nn


@cache
def numbers(count: int, below: int) -> Tensor:
    """Gives the same numbers as the twin in Burn draws, on the host. Zero is left for padding."""
    state, drawn = 1, []
    for _ in range(count):
        state = state * 48271 % 2147483647
        drawn.append(1 + state % (below - 1))
    return torch.tensor(drawn, device="cpu")


def token_batch(batch: int, length: int, vocabulary: int, device: str) -> tuple[Tensor, Tensor]:
    """Uploads a batch, and gives its inputs and its flat targets."""
    tokens = numbers(batch * (length + 1), vocabulary).view(batch, length + 1).to(device)
    return tokens[:, :-1].contiguous(), tokens[:, 1:].flatten()


def embedding(rows: int, width: int) -> nn.Embedding:
    table = nn.Embedding(rows, width)
    nn.init.normal_(table.weight, std=0.02)
    return table
