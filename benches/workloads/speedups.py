"""These wrappers apply torch.compile and CUDA graphs to a function."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

from .measure import Setup

P = ParamSpec("P")
T = TypeVar("T")


def compiled(function: Callable[P, T], setup: Setup, dynamic: bool | None = None) -> Callable[P, T]:
    """A tiny run only traces, because Inductor is slow to build for the CPU."""
    backend = setup.size("inductor", "aot_eager")
    result: Callable[P, T] = torch.compile(function, dynamic=dynamic, backend=backend)
    return result


def compiled_part(function: Callable[P, T], setup: Setup) -> Callable[P, T]:
    """A language model's compile mode takes its blocks and loss one by one, as torchtitan does."""
    return compiled(function, setup, dynamic=False) if setup.mode == "compile" else function


def compiled_whole(function: Callable[P, T], setup: Setup) -> Callable[P, T]:
    """A language model's graph mode compiles all of it, with the compiler's own CUDA graphs."""
    if setup.mode != "graph":
        return function
    if setup.tiny:
        return compiled(function, setup)
    result: Callable[P, T] = torch.compile(function, mode="reduce-overhead")
    return result


def captured(
    step: Callable[..., Tensor], setup: Setup, optimizer: torch.optim.Optimizer | None = None
) -> Callable[..., Tensor]:
    """Captures `step` in a CUDA graph at its first call. Its arguments may be on the host."""
    if setup.tiny:
        return step
    graph = torch.cuda.CUDAGraph()
    inputs: list[Tensor] = []
    output: Tensor | None = None

    def capture() -> Tensor:
        # A graph cannot be captured on the default stream, and must be warmed up where it is
        # captured.
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call,unused-ignore]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                step(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        if optimizer is not None:
            # The gradients must be allocated anew, from the graph's own pool.
            optimizer.zero_grad()
        with torch.cuda.graph(graph, stream=stream):
            return step(*inputs)

    def replay(*batch: Tensor) -> Tensor:
        nonlocal output
        if output is None:
            inputs.extend(x.to(setup.device) for x in batch)
            output = capture()
        for held, new in zip(inputs, batch):
            held.copy_(new)
        graph.replay()
        return output

    return replay
