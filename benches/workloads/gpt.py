"""GPT-2 small and a Llama of a billion weights, as the command-line program trains them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .measure import Setup, Steps
from .speedups import captured, compiled


def split_heads(x: Tensor) -> Tensor:
    return torch.unflatten(x, 2, (-1, 64)).transpose(1, 2)


class GptBlock(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = map(split_heads, self.qkv(self.attention_norm(x)).chunk(3, 2))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.projection(y.transpose(1, 2).flatten(2))
        x = x + self.down(F.gelu(self.up(self.mlp_norm(x))))
        return x


class LlamaBlock(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        linear = partial(nn.Linear, bias=False)
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.query, self.projection = linear(width, width), linear(width, width)
        self.key, self.value = linear(width, width // 4), linear(width, width // 4)
        self.gate, self.up = linear(width, 4 * width), linear(width, 4 * width)
        self.down = linear(4 * width, width)
        angles = torch.outer(torch.arange(length), 1e4 ** (-torch.arange(0, 64, 2) / 64))
        self.cos, self.sin = angles.cos(), angles.sin()

    def rotate(self, x: Tensor) -> Tensor:
        even, odd = torch.unflatten(split_heads(x), 3, (-1, 2)).unbind(4)
        turned = (even * self.cos - odd * self.sin, odd * self.cos + even * self.sin)
        return torch.stack(turned, 4).flatten(3).to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        q, k = self.rotate(self.query(normed)), self.rotate(self.key(normed))
        v = split_heads(self.value(normed))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.projection(y.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        x = x + self.down(F.silu(self.gate(normed)) * self.up(normed))
        return x


class LanguageModel(nn.Module):  # type: ignore[misc,unused-ignore]
    """A GPT with an untied head, or a Llama-style model."""

    def __init__(self, llama: bool, vocabulary: int, length: int, width: int, layers: int) -> None:
        super().__init__()
        self.vocabulary, self.length = vocabulary, length
        self.tokens = nn.Embedding(self.vocabulary, width)
        self.positions = None if llama else nn.Embedding(self.length, width)
        blocks = (LlamaBlock(width, length) if llama else GptBlock(width) for _ in range(layers))
        self.blocks = nn.Sequential(*blocks)
        self.norm = nn.RMSNorm(width, 1e-5) if llama else nn.LayerNorm(width)
        self.head = nn.Linear(width, self.vocabulary, bias=False)
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        x = self.tokens(tokens)
        if self.positions is not None:
            x = x + self.positions(torch.arange(self.length, device=tokens.device))
        logits = self.head(self.norm(self.blocks(x)))
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def train(model: LanguageModel, batch: int, setup: Setup) -> Steps:
    """Uses bf16 autocast, f32 weights and fused AdamW. The graph holds the compiled step."""
    tokens = torch.randint(model.vocabulary, (batch, model.length + 1))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True, capturable=True)
    loss_of: Callable[..., Any] = model if setup.mode == "eager" else compiled(model, setup)

    def step() -> Tensor:
        with torch.autocast(setup.device, torch.bfloat16):
            loss = loss_of(tokens[:, :-1], tokens[:, 1:])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        detached: Tensor = loss.detach()
        return detached

    run = captured(step, setup) if setup.mode == "graph" else step
    return Steps(lambda _: run().item())


def gpt2(setup: Setup, batch: int) -> Steps:
    shape = setup.size((50304, 1024, 768, 12), (512, 16, 128, 2))
    return train(LanguageModel(False, *shape), batch, setup)


def llama(setup: Setup) -> Steps:
    shape = setup.size((32000, 2048, 2048, 16), (512, 16, 256, 2))
    return train(LanguageModel(True, *shape), 4, setup)
