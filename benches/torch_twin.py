#!/usr/bin/env python3
"""The benchmarks and gates in PyTorch, one JSON line a result.

usage: torch_twin.py gemm | fp8 | rows | attention | gpt-eager | gpt-compile | llama-compile  [...]
       torch_twin.py follow < START.json
"""

import json
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

GEMMS = [
    (5120, 768, 2048),
    (5120, 2048, 8192),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (16384, 768, 50304),
    (16, 4096, 4096),
    (4097, 4099, 4095),
]
ROWS = [(65536, 768), (32768, 4096), (8192, 50304)]
ATTENTIONS = [(16, 12, 1024, 64), (4, 16, 4096, 128)]


def normal(*shape: int) -> Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def report(name: str, call: Callable[[], object], **extra: Callable[[], float]) -> None:
    """As a gate measures: the best of 3 drained batches of 10, after one to warm up."""
    times = []
    for _ in range(4):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(10):
            call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 100)
    figures = {key: figure() for key, figure in extra.items()}
    print(json.dumps({"name": name, "ms": min(times[1:]), **figures}), flush=True)


def product(m: int, k: int, n: int) -> Callable[[], Tensor]:
    """As in the gates, operands take turns, so that none is found in L2."""
    count = min(10, math.ceil(2**27 / (2 * k * (m + n))))
    rota = cycle([(normal(m, k), normal(k, n)) for _ in range(count)])
    return lambda: torch.matmul(*next(rota))


def gemm() -> None:
    for m, k, n in GEMMS:
        report(f"gemm {m}x{k}x{n}", product(m, k, n))


def fp8() -> None:
    lhs, rhs = (normal(8192, 8192).to(torch.float8_e4m3fn) for _ in range(2))
    one = torch.ones((), device="cuda")
    report("fp8", partial(torch._scaled_mm, lhs, rhs.t(), one, one, out_dtype=torch.bfloat16))


def rows() -> None:
    for height, width in ROWS:
        x, gamma = normal(height, width), normal(width)
        report(f"copy {height}x{width}", partial(torch.empty_like(x).copy_, x))
        report(f"softmax {height}x{width}", partial(x.softmax, 1))
        report(f"layer_norm {height}x{width}", partial(F.layer_norm, x, (width,), gamma, gamma))


def both_passes(inputs: list[Tensor], gradient: Tensor) -> None:
    torch.autograd.grad(F.scaled_dot_product_attention(*inputs, is_causal=True), inputs, gradient)


def attention() -> None:
    backends = {"FlashAttention-2": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
    for shape in ATTENTIONS:
        inputs = [normal(*shape).requires_grad_() for _ in range(3)]
        for name, backend in backends.items():
            with sdpa_kernel(backend):
                call = partial(both_passes, inputs, normal(*shape))
                report(f"{name} {'x'.join(map(str, shape))}", call)


def split_heads(x: Tensor) -> Tensor:
    return x.unflatten(2, (-1, 64)).transpose(1, 2)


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
        return x + self.down(F.gelu(self.up(self.mlp_norm(x))))


class LlamaBlock(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        linear = partial(nn.Linear, bias=False)
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.query, self.projection = linear(width, width), linear(width, width)
        self.key, self.value = linear(width, width // 4), linear(width, width // 4)
        self.gate, self.up = linear(width, 4 * width), linear(width, 4 * width)
        self.down = linear(4 * width, width)
        angles = torch.outer(torch.arange(length), 1e4 ** (-torch.arange(0, 64, 2) / 64)).cuda()
        self.cos, self.sin = angles.cos(), angles.sin()

    def rotate(self, x: Tensor) -> Tensor:
        even, odd = split_heads(x).unflatten(3, (-1, 2)).unbind(4)
        turned = (even * self.cos - odd * self.sin, odd * self.cos + even * self.sin)
        return torch.stack(turned, 4).flatten(3).to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        q, k = self.rotate(self.query(normed)), self.rotate(self.key(normed))
        v = split_heads(self.value(normed))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.projection(y.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class LanguageModel(nn.Module):  # type: ignore[misc,unused-ignore]
    """A GPT with an untied head, or a Llama-style model."""

    def __init__(self, llama: bool, vocabulary: int, length: int, width: int, layers: int) -> None:
        super().__init__()
        self.vocabulary, self.length = vocabulary, length
        self.tokens = nn.Embedding(self.vocabulary, width)
        self.positions = None if llama else nn.Embedding(self.length, width)
        block = partial(LlamaBlock, width, self.length) if llama else partial(GptBlock, width)
        self.blocks = nn.Sequential(*(block() for _ in range(layers)))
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


def train(name: str) -> None:
    """bf16 autocast, f32 weights and fused AdamW: the usual recipe."""
    torch.cuda.reset_peak_memory_stats()
    with torch.device("cuda"):
        if name.startswith("llama"):
            batch, model = 4, LanguageModel(True, 32000, 2048, 2048, 16)
        else:
            batch, model = 16, LanguageModel(False, 50304, 1024, 768, 12)
        tokens = torch.randint(model.vocabulary, (batch, model.length + 1))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)
    loss_of: Any = torch.compile(model) if name.endswith("compile") else model

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(tokens[:, :-1], tokens[:, 1:])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    report(name, step, peak_gib=lambda: torch.cuda.max_memory_allocated() / 2**30)


def follow() -> None:
    """Trains from the weights and on the batches of a run in Burn, with Burn's defaults."""
    start = json.load(sys.stdin)
    model = LanguageModel(False, *start["shape"]).cuda()
    sizes = [parameter.numel() for parameter in model.parameters()]
    linears = {id(layer.weight) for layer in model.modules() if isinstance(layer, nn.Linear)}
    for parameter, values in zip(model.parameters(), torch.tensor(start["weights"]).split(sizes)):
        # Burn keeps a Linear's weight as [inputs, outputs].
        target = parameter.data.t() if id(parameter) in linears else parameter.data
        target.copy_(values.view(target.shape))
    optimizer = torch.optim.AdamW(model.parameters(), start["rate"], eps=1e-5, weight_decay=1e-4)
    losses = []
    for batch in start["batches"]:
        tokens, targets = torch.tensor(batch).cuda().view(2, -1, model.length)
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens, targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    print(json.dumps({"name": "follow", "losses": losses}))


SUITES: dict[str, Callable[[], None]] = {
    **{suite.__name__: suite for suite in [gemm, fp8, rows, attention, follow]},
    **{name: partial(train, name) for name in ["gpt-eager", "gpt-compile", "llama-compile"]},
}

if __name__ == "__main__":
    if not sys.argv[1:] or not set(sys.argv[1:]) <= SUITES.keys():
        sys.exit(__doc__)
    for suite in sys.argv[1:]:
        SUITES[suite]()
