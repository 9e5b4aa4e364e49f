"""The transformer workloads at their small size, as functions of the weights that Burn drew.

They show how far from the exact gradients PyTorch's autocast is. Each takes its weights in the
order in which Burn visits them, with a Linear layer's as [inputs, outputs].
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .blocks import Attend, causal
from .decoders import by_scores
from .tokens import numbers, token_batch

Weights = Iterator[Tensor]
Layer = Callable[[Tensor, Weights], Tensor]


def linear(x: Tensor, weights: Weights) -> Tensor:
    return F.linear(x, next(weights).T, next(weights))


def projection(x: Tensor, weights: Weights) -> Tensor:
    return x @ next(weights)


def adapted(x: Tensor, weights: Weights) -> Tensor:
    return x @ (next(weights) + next(weights) @ next(weights) * 2)


def layer_norm(x: Tensor, weights: Weights) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], next(weights), next(weights))


def rms_norm(x: Tensor, weights: Weights) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], next(weights), 1e-5)


def split(x: Tensor, head: int) -> Tensor:
    return torch.unflatten(x, 2, (-1, head)).transpose(1, 2)


def merge(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def rotate(x: Tensor, in_halves: bool) -> Tensor:
    head = x.shape[3]
    angles = torch.outer(torch.arange(x.shape[2]), 1e4 ** (-torch.arange(0, head, 2) / head))
    first, second = x.chunk(2, 3) if in_halves else (x[..., ::2], x[..., 1::2])
    cos, sin = angles.cos(), angles.sin()
    turned = first * cos - second * sin, second * cos + first * sin
    return torch.cat(turned, 3) if in_halves else torch.stack(turned, 4).flatten(3)


def gpt2(weights: Weights, device: str) -> Tensor:
    inputs, targets = token_batch(2, 48, 512, device)
    x = F.embedding(inputs, next(weights)) + next(weights)
    for _ in range(2):
        q, k, v = (split(y, 64) for y in linear(layer_norm(x, weights), weights).chunk(3, 2))
        x = x + linear(merge(causal(q, k, v, None)), weights)
        x = x + linear(F.gelu(linear(layer_norm(x, weights), weights)), weights)
    return F.cross_entropy(projection(layer_norm(x, weights), weights).flatten(0, 1), targets)


def windowed(q: Tensor, k: Tensor, v: Tensor, _: None) -> Tensor:
    behind = torch.arange(q.shape[2])[:, None] - torch.arange(q.shape[2])
    sees = (behind >= 0) & (behind < q.shape[2] // 8)
    return F.scaled_dot_product_attention(q, k, v, sees, enable_gqa=True)


def decoder(
    weights: Weights,
    device: str,
    shape: tuple[int, int] = (2, 48),
    head: int = 64,
    attend: Attend = causal,
    layer: Layer = projection,
    in_halves: bool = False,
    is_tied: bool = True,
) -> Tensor:
    table = next(weights)
    inputs, targets = token_batch(*shape, len(table), device)
    x = F.embedding(inputs, table)
    for _ in range(2):
        normed = rms_norm(x, weights)
        q, k, v = (split(layer(normed, weights), head) for _ in range(3))
        y = attend(rotate(q, in_halves), rotate(k, in_halves), v, None)
        x = x + layer(merge(y), weights)
        normed = rms_norm(x, weights)
        x = x + layer(F.silu(layer(normed, weights)) * layer(normed, weights), weights)
    logits = rms_norm(x, weights) @ (table.T if is_tied else next(weights))
    return F.cross_entropy(logits.flatten(0, 1), targets)


def encoder(
    x: Tensor, weights: Weights, head: int, sees: Tensor | None, norm_first: bool
) -> Tensor:
    def attention(x: Tensor, own: Weights) -> Tensor:
        q, k, v = (split(linear(x, own), head) for _ in range(3))
        return linear(merge(F.scaled_dot_product_attention(q, k, v, sees)), own)

    def mlp(x: Tensor, own: Weights) -> Tensor:
        return linear(F.gelu(linear(x, own)), own)

    for _ in range(2):
        mha, pwff, first, second = (iter([next(weights) for _ in range(n)]) for n in (8, 4, 2, 2))
        if norm_first:
            x = x + attention(layer_norm(x, second), mha)
            x = x + mlp(layer_norm(x, first), pwff)
        else:
            x = layer_norm(x + attention(x, mha), first)
            x = layer_norm(x + mlp(x, pwff), second)
    return x


def textgen(weights: Weights, device: str) -> Tensor:
    inputs, targets = token_batch(2, 48, 501, device)
    x = (F.embedding(inputs, next(weights)) + next(weights)) / 2
    x = encoder(x, weights, 64, torch.ones(48, 48, dtype=torch.bool).tril(), True)
    return F.cross_entropy(linear(x, weights).flatten(0, 1), targets)


def bert(weights: Weights, device: str) -> Tensor:
    kept = torch.arange(24) < 24 - numbers(4, 12).to(device)[:, None]
    ids = numbers(4 * 24, 30522).view(4, 24).to(device) * kept
    x = F.embedding(ids, next(weights)) + next(weights)[:24] + next(weights)[0]
    x = encoder(layer_norm(x, weights), weights, 64, kept[:, None, None], False)
    logits = linear(linear(x[:, 0], weights).tanh(), weights)
    return F.cross_entropy(logits, numbers(4, 4).to(device))


def vit(weights: Weights, _: str, pixels: list[float], labels: list[int]) -> Tensor:
    kernel = next(weights)
    images = torch.tensor(pixels, dtype=kernel.dtype).view(4, 3, 32, 32)
    patches = F.conv2d(images, kernel, next(weights), 16).flatten(2).transpose(1, 2)
    x = torch.cat([next(weights).expand(4, 1, -1), patches], 1) + next(weights)
    x = layer_norm(encoder(x, weights, 4, None, True), weights)
    return F.cross_entropy(linear(x[:, 0], weights), torch.tensor(labels))


LOSSES: dict[str, Callable[..., Tensor]] = {
    "gpt2": gpt2,
    "llama": partial(decoder, head=32, is_tied=False),
    "llama-fused": decoder,
    "llama-scores": partial(decoder, attend=by_scores),
    "llama-manual": partial(decoder, attend=by_scores, in_halves=True),
    "long": partial(decoder, shape=(1, 200)),
    "window": partial(decoder, shape=(1, 200), attend=windowed),
    "head256": partial(decoder, head=256),
    "lora": partial(decoder, layer=adapted),
    "textgen": textgen,
    "bert": bert,
    "vit": vit,
}


def errors(
    device: str, name: str, path: str, shapes: list[list[int]], batch: list[Any]
) -> list[tuple[float, float]]:
    """Gives the norm of each exact gradient, and of autocast's error. `path` holds f32 weights."""
    flat = torch.frombuffer(bytearray(Path(path).read_bytes()), dtype=torch.float32).to(device)
    parts = flat.split([math.prod(shape) for shape in shapes])

    def gradients(dtype: torch.dtype) -> tuple[Tensor, ...]:
        weights = [x.to(dtype).view(shape).requires_grad_() for x, shape in zip(parts, shapes)]
        with torch.device(device), torch.autocast(device, torch.bfloat16, dtype == torch.float32):
            loss = LOSSES[name](iter(weights), device, *batch)
        return tuple(torch.autograd.grad(loss, weights))

    pairs = zip(gradients(torch.float64), gradients(torch.float32))
    return [(exact.norm().item(), (rounded - exact).norm().item()) for exact, rounded in pairs]
