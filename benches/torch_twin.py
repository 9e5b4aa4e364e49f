#!/usr/bin/env python3
"""The benchmarks and gates in PyTorch.

usage: torch_twin.py gemm | rows | attention | steps  [...]    prints one JSON line a result
       torch_twin.py serve    answers each JSON line [FUNCTION, ARGUMENT, ...] with one
"""

import json
import math
import sys
import time
from collections.abc import Callable
from functools import lru_cache, partial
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
BACKENDS = {"FlashAttention-2": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
ITERATIONS = 10

Call = Callable[[], object]


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(*shape, device="cuda", dtype=dtype)


def batch_ms(call: Call) -> float:
    """One iteration's share of a drained batch."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(ITERATIONS):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3 / ITERATIONS


def best_ms(call: Call) -> float:
    """As a gate measures: the best of three batches, each after one that is off the clock."""
    return min([batch_ms(call) for _ in range(6)][1::2])


def product(m: int, k: int, n: int, layout: str = "nn", number: str = "bf16") -> Call:
    """As in the gates, operands take turns, so that none is found in L2."""
    wide = {"tf32": torch.float32, "autocast": torch.float32}
    dtype = {"bf16": torch.bfloat16, "f16": torch.float16, **wide}[number]
    torch.set_float32_matmul_precision("high")

    def operand(height: int, width: int, order: str) -> Tensor:
        stored = normal(height, width, dtype=dtype)
        return stored.view(width, height).t() if order == "t" else stored

    count = min(ITERATIONS, math.ceil(2**27 / (2 * k * (m + n))))
    rota = cycle([(operand(m, k, layout[0]), operand(k, n, layout[1])) for _ in range(count)])

    def multiply() -> Tensor:
        return torch.matmul(*next(rota))

    autocast: Callable[[Call], Call] = torch.autocast("cuda", torch.bfloat16)
    return autocast(multiply) if number == "autocast" else multiply


def fp8_product(size: int) -> Call:
    lhs, rhs = (normal(size, size).to(torch.float8_e4m3fn) for _ in range(2))
    one = torch.ones((), device="cuda")
    return partial(torch._scaled_mm, lhs, rhs.t(), one, one, out_dtype=torch.bfloat16)


def copy(*shape: int) -> Call:
    return partial(normal(*shape).copy_, normal(*shape))


def attention_passes(backend: str, *shape: int) -> Call:
    inputs, gradient = [normal(*shape).requires_grad_() for _ in range(3)], normal(*shape)

    def both() -> None:
        with sdpa_kernel(BACKENDS[backend]):
            output = F.scaled_dot_product_attention(*inputs, is_causal=True)
        torch.autograd.grad(output, inputs, gradient)

    return both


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


def train(name: str) -> dict[str, float]:
    """Times each way to run the usual recipe: bf16 autocast, f32 weights and fused AdamW."""
    torch.cuda.reset_peak_memory_stats()
    with torch.device("cuda"):
        if name == "llama":
            batch, model = 4, LanguageModel(True, 32000, 2048, 2048, 16)
        else:
            batch, model = 16, LanguageModel(False, 50304, 1024, 768, 12)
        tokens = torch.randint(model.vocabulary, (batch, model.length + 1))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True, capturable=True)

    def step(loss_of: Callable[[Tensor, Tensor], Any]) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(tokens[:, :-1], tokens[:, 1:])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    # A graph cannot be captured on the default stream, and must be warmed up where it is captured.
    torch.cuda.synchronize()
    stream, graph, compiled = torch.cuda.Stream(), torch.cuda.CUDAGraph(), torch.compile(model)
    with torch.cuda.stream(stream):
        figures = {"eager": best_ms(lambda: step(model).item())}
        figures["eager_peak_gib"] = torch.cuda.max_memory_allocated() / 2**30
        figures["compiled"] = best_ms(lambda: step(compiled).item())
    with torch.cuda.graph(graph, stream=stream):
        captured_loss = step(compiled)

    def replay() -> object:
        graph.replay()
        return captured_loss.item()

    return {**figures, "graphed": best_ms(replay)}


def follow(start: dict[str, Any]) -> list[float]:
    """Trains from the weights and on the batches of a run in Burn, with Burn's defaults."""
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
    return losses


OPS: dict[str, Callable[..., Call]] = {
    op.__name__: op for op in (product, fp8_product, copy, attention_passes)
}
RUNS: dict[str, Callable[..., object]] = {"train": train, "follow": follow}


@lru_cache(maxsize=1)
def prepared(op: str, *arguments: object) -> Call:
    return OPS[op](*arguments)


def serve() -> None:
    """An op is answered with the time of one batch, so that it can take turns with ours."""
    for name, *arguments in map(json.loads, sys.stdin):
        answer = RUNS[name](*arguments) if name in RUNS else batch_ms(prepared(name, *arguments))
        print(json.dumps(answer), flush=True)


def report(name: str, shape: tuple[int, ...], call: Call) -> None:
    line = {"name": f"{name} {'x'.join(map(str, shape))}", "ms": best_ms(call)}
    print(json.dumps(line), flush=True)


def gemm() -> None:
    for shape in GEMMS:
        report("gemm", shape, product(*shape))


def rows() -> None:
    for shape in ROWS:
        x, gamma = normal(*shape), normal(shape[1])
        report("copy", shape, copy(*shape))
        report("softmax", shape, partial(x.softmax, 1))
        report("layer_norm", shape, partial(F.layer_norm, x, shape[1:], gamma, gamma))


def attention() -> None:
    for shape in ATTENTIONS:
        for backend in BACKENDS:
            report(backend, shape, attention_passes(backend, *shape))


def steps() -> None:
    for name in ("gpt", "llama"):
        print(json.dumps({"name": name, **train(name)}), flush=True)


SUITES = {suite.__name__: suite for suite in (gemm, rows, attention, steps, serve)}

if __name__ == "__main__":
    if not sys.argv[1:] or not set(sys.argv[1:]) <= SUITES.keys():
        sys.exit(__doc__)
    for suite in sys.argv[1:]:
        SUITES[suite]()
