"""These blocks make a Llama-style decoder whose attention, linears and MLP can be swapped."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .tokens import embedding


@dataclass(frozen=True)
class Sizes:
    vocabulary: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head: int
    layers: int


SMOL = Sizes(49152, width=960, hidden=2560, heads=15, kv_heads=5, head=64, layers=8)
TINY = Sizes(512, width=192, hidden=256, heads=6, kv_heads=2, head=64, layers=2)

# Attention takes the queries, keys and values, and then a mask or a cache if it needs one.
Attend = Callable[[Tensor, Tensor, Tensor, Any], Any]
MakeLinear = Callable[[int, int], nn.Module]
MakeMlp = Callable[[int, int, MakeLinear], nn.Module]


def plain_linear(inputs: int, outputs: int) -> nn.Module:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=0.02)
    return layer


def causal(q: Tensor, k: Tensor, v: Tensor, _: None) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


class Mlp(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, width: int, hidden: int, linear: MakeLinear) -> None:
        super().__init__()
        self.gate, self.up = linear(width, hidden), linear(width, hidden)
        self.down = linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.down(F.silu(self.gate(x)) * self.up(x))
        return y


class Block(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, sizes: Sizes, attend: Attend, linear: MakeLinear, mlp: MakeMlp) -> None:
        super().__init__()
        width, self.head, self.attend = sizes.width, sizes.head, attend
        counts = sizes.heads, sizes.kv_heads, sizes.kv_heads
        self.q, self.k, self.v = (linear(width, count * self.head) for count in counts)
        self.o = linear(sizes.heads * self.head, width)
        self.norm1, self.norm2 = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.mlp = mlp(width, sizes.hidden, linear)

    def attention(self, x: Tensor, cos: Tensor, sin: Tensor, extra: object) -> Tensor:
        normed, half = self.norm1(x), self.head // 2
        q, k, v = (
            project(normed).unflatten(2, (-1, self.head)).transpose(1, 2)
            for project in (self.q, self.k, self.v)
        )
        q, k = (y * cos + torch.cat([-y[..., half:], y[..., :half]], 3) * sin for y in (q, k))
        x = x + self.o(self.attend(q, k, v, extra).transpose(1, 2).flatten(2))
        return x

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, extra: object) -> Tensor:
        x = self.attention(x, cos, sin, extra)
        x = x + self.mlp(self.norm2(x))
        return x


class Decoder(nn.Module):  # type: ignore[misc,unused-ignore]
    """The head is tied. There is no `forward`, as each workload runs the blocks in its own way."""

    def __init__(
        self,
        sizes: Sizes,
        length: int,
        attend: Attend = causal,
        linear: MakeLinear = plain_linear,
        mlp: MakeMlp = Mlp,
    ) -> None:
        super().__init__()
        self.tokens = embedding(sizes.vocabulary, sizes.width)
        self.norm = nn.RMSNorm(sizes.width, 1e-5)
        blocks = (Block(sizes, attend, linear, mlp) for _ in range(sizes.layers))
        self.blocks: Any = nn.ModuleList(blocks)
        rates = 1e4 ** (-torch.arange(0, sizes.head, 2) / sizes.head)
        angles = torch.arange(length)[:, None] * rates.repeat(2)
        self.cos, self.sin = angles.cos().bfloat16(), angles.sin().bfloat16()

    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(F.linear(self.norm(x), self.tokens.weight).flatten(0, 1), targets)
