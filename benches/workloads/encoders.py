"""These workloads train the twin of Burn's transformer encoder, as BERT and as a text generator."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .measure import Setup, Steps
from .speedups import compiled_part, compiled_whole
from .tokens import embedding, numbers, token_batch
from .training import train_language

DROPOUT = 0.1


class EncoderLayer(nn.Module):  # type: ignore[misc,unused-ignore]
    """As in Burn, dropout acts on attention's weights, on both branches, and inside the MLP."""

    def __init__(self, width: int, norm_first: bool) -> None:
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Dropout(DROPOUT),
            nn.Linear(4 * width, width),
            nn.Dropout(DROPOUT),
        )
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.norm_first = norm_first

    def attention(self, x: Tensor, mask: Tensor | None) -> Tensor:
        q, k, v = (f(x).unflatten(2, (-1, 64)).transpose(1, 2) for f in (self.q, self.k, self.v))
        y = F.scaled_dot_product_attention(q, k, v, mask, dropout_p=DROPOUT, is_causal=mask is None)
        return F.dropout(self.o(y.transpose(1, 2).flatten(2)), DROPOUT)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        if self.norm_first:
            x = x + self.attention(self.norm1(x), mask)
            x = x + self.mlp(self.norm2(x))
        else:
            x = self.norm1(x + self.attention(x, mask))
            x = self.norm2(x + self.mlp(x))
        return x


def bert(setup: Setup) -> Steps:
    """Sorts padded texts into four classes."""
    vocabulary, device = 30522, setup.device
    width, layers, batch, length = setup.size((768, 12, 64, 128), (128, 2, 4, 24))
    words, positions, types = (embedding(rows, width) for rows in (vocabulary, 512, 2))
    blocks = [EncoderLayer(width, False) for _ in range(layers)]
    norm = nn.LayerNorm(width)
    head = nn.Sequential(
        nn.Linear(width, width), nn.Tanh(), nn.Dropout(DROPOUT), nn.Linear(width, 4)
    )
    forward = compiled_part(EncoderLayer.forward, setup)

    def loss_of(ids: Tensor, labels: Tensor) -> Tensor:
        x = words(ids) + types(torch.zeros_like(ids))
        x = F.dropout(norm(x + positions(torch.arange(ids.shape[1], device=device))), DROPOUT)
        mask = (ids != 0)[:, None, None]
        for block in blocks:
            x = forward(block, x, mask)
        return F.cross_entropy(head(x[:, 0]), labels)

    # The batch stays on the host, so that each step uploads it.
    kept = torch.arange(length, device="cpu") < length - numbers(batch, length // 2)[:, None]
    ids, labels = numbers(batch * length, vocabulary).view(batch, length) * kept, numbers(batch, 4)
    model = nn.ModuleList([words, positions, types, *blocks, norm, head])
    whole = compiled_whole(loss_of, setup)
    return train_language(model, lambda: whole(ids.to(device), labels.to(device)), setup)


def unpadded_loss(head: nn.Module, x: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(head(x).flatten(0, 1), targets, ignore_index=0)


def textgen(setup: Setup) -> Steps:
    """Padding is on the right, so the causal flag is mask enough."""
    vocabulary, width, layers = setup.size((50257, 768, 12), (501, 128, 2))
    batch, length = setup.size((8, 1024), (2, 48))
    words, positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
    head = nn.Linear(width, vocabulary)
    blocks = [EncoderLayer(width, True) for _ in range(layers)]
    forward, loss = compiled_part(EncoderLayer.forward, setup), compiled_part(unpadded_loss, setup)

    def loss_of() -> Tensor:
        inputs, targets = token_batch(batch, length, vocabulary, setup.device)
        x = (words(inputs) + positions.weight) / 2
        for block in blocks:
            x = forward(block, x, None)
        return loss(head, x, targets)

    return train_language(nn.ModuleList([words, positions, *blocks, head]), loss_of, setup)
