#!/usr/bin/env python3
"""The benchmarks and gates in PyTorch.

usage: torch_twin.py gemm | rows | attention | steps  [...]    prints one JSON line a result
       torch_twin.py steps NAME ...    times only the named workloads, in each of their modes
       torch_twin.py serve    answers each JSON line [FUNCTION, ARGUMENT, ...] with one

With --tiny, workloads run at a tiny size on the CPU, which checks their code without a card.
"""

import json
import math
import os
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

import workloads
from workloads import gradients
from workloads.gpt import LanguageModel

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
    return attention_with_dropout(0.0, backend, *shape)


def attention_with_dropout(dropout: float, backend: str, *shape: int) -> Call:
    q, k, v = (normal(*shape).requires_grad_() for _ in range(3))
    gradient = normal(*shape)

    def both() -> None:
        with sdpa_kernel(BACKENDS[backend]):
            output = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
        torch.autograd.grad(output, (q, k, v), gradient)

    return both


def sort(*shape: int) -> Call:
    return partial(torch.randn(*shape, device="cuda").sort, descending=True)


def top_k(k: int, *shape: int) -> Call:
    return partial(torch.randn(*shape, device="cuda").topk, k)


def top_p(nucleus: float, *shape: int) -> Call:
    logits = torch.randn(*shape, device="cuda")

    def sample() -> object:
        chances, tokens = logits.softmax(1).sort(descending=True)
        kept = chances.masked_fill(chances.cumsum(1) - chances > nucleus, 0.0)
        return tokens.gather(1, kept.multinomial(1))

    return sample


def convolution(which: str, *layer: int) -> Call:
    """One pass in cuDNN, which tries all its algorithms first. Operands take turns."""
    batch, inputs, side, outputs, taps, stride, groups = layer
    torch.backends.cudnn.benchmark = True
    sides = -(-side // stride)
    shapes = [
        (batch, inputs, side, side),
        (outputs, inputs // groups, taps, taps),
        (batch, outputs, sides, sides),
    ]
    count = min(ITERATIONS, math.ceil(2**27 / (2 * sum(map(math.prod, shapes)))))
    rota = cycle(
        [
            [normal(*shape).contiguous(memory_format=torch.channels_last) for shape in shapes]
            for _ in range(count)
        ]
    )
    options = ([stride] * 2, [taps // 2] * 2, [1, 1], False, [0, 0], groups)
    wanted = [which == "data", which == "weights", False]

    def run() -> object:
        x, weight, gradient = next(rota)
        if which == "forward":
            return torch.convolution(x, weight, None, *options)
        return torch.ops.aten.convolution_backward(gradient, x, weight, None, *options, wanted)

    return run


def matmul_chain(size: int, length: int) -> Call:
    # An orthogonal weight keeps the values from growing or fading along the chain.
    weight = nn.init.orthogonal_(torch.empty(size, size)).to("cuda", torch.bfloat16)
    start = normal(size, size)

    def chain() -> Tensor:
        x = start
        for _ in range(length):
            x = x @ weight
        return x

    return chain


def softmax_chain(rows: int, columns: int, length: int) -> Call:
    start = normal(rows, columns)

    def chain() -> Tensor:
        x = start
        for _ in range(length):
            x = x.softmax(1)
        return x

    return chain


def upload(*shape: int) -> Call:
    """The source is f32 in pageable memory, as a user's batch is."""
    host = torch.randn(*shape)
    return lambda: host.to("cuda").bfloat16()


def follow(start: dict[str, Any]) -> list[float]:
    """Trains from the weights and on the batches of a run in Burn, with Burn's defaults."""
    model = LanguageModel(False, *start["shape"]).cuda()
    sizes = [parameter.numel() for parameter in model.parameters()]
    linears = {id(layer.weight) for layer in model.modules() if isinstance(layer, nn.Linear)}
    weights = torch.split(torch.tensor(start["weights"]), sizes)
    for parameter, values in zip(model.parameters(), weights):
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
    op.__name__: op
    for op in (
        product,
        fp8_product,
        copy,
        attention_passes,
        attention_with_dropout,
        sort,
        top_k,
        top_p,
        convolution,
        matmul_chain,
        softmax_chain,
        upload,
    )
}


@lru_cache(maxsize=1)
def prepared(op: str, *arguments: object) -> Call:
    return OPS[op](*arguments)


def serve(tiny: bool) -> None:
    """An op is answered with the time of one batch, so that it can take turns with ours."""

    def workload(name: str, mode: str) -> dict[str, float]:
        # The last op's operands would count towards the workload's peak memory.
        prepared.cache_clear()
        return workloads.run(name, mode, tiny)

    runs: dict[str, Callable[..., object]] = {
        "workload": workload,
        "modes": workloads.modes,
        "follow": follow,
        "errors": partial(gradients.errors, "cpu" if tiny else "cuda"),
    }
    # Whatever a library or a compiler prints goes to stderr, so that it cannot pass for an answer.
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        for name, *arguments in map(json.loads, sys.stdin):
            answer = (
                runs[name](*arguments) if name in runs else batch_ms(prepared(name, *arguments))
            )
            print(json.dumps(answer), file=answers, flush=True)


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


def steps(names: list[str], tiny: bool) -> None:
    for name in names or workloads.WORKLOADS:
        for mode in workloads.modes(name):
            line = {"name": name, "mode": mode, **workloads.run(name, mode, tiny)}
            print(json.dumps(line), flush=True)


def main(words: list[str]) -> None:
    tiny, names = "--tiny" in words, [word for word in words if word in workloads.WORKLOADS]
    suites: dict[str, Callable[[], None]] = {
        "gemm": gemm,
        "rows": rows,
        "attention": attention,
        "steps": partial(steps, names, tiny),
        "serve": partial(serve, tiny),
    }
    chosen = [word for word in words if word not in ("--tiny", *names)]
    if not chosen or not set(chosen) <= suites.keys() or (names and "steps" not in chosen):
        sys.exit(f"{__doc__}\nThe workloads are {', '.join(workloads.WORKLOADS)}.")
    for suite in chosen:
        suites[suite]()


if __name__ == "__main__":
    main(sys.argv[1:])
