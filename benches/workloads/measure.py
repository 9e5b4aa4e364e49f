"""This file says how a workload is to run, and times its steps."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch

WARM_UP = 4

T = TypeVar("T")


@dataclass(frozen=True)
class Setup:
    """The mode is eager, compile or graph. A tiny run checks the code on the CPU."""

    mode: str
    tiny: bool = False

    @property
    def device(self) -> str:
        return self.size("cuda", "cpu")

    def size(self, full: T, tiny: T) -> T:
        return tiny if self.tiny else full


@dataclass(frozen=True)
class Steps:
    """`step` takes the step's index, and reads its result back to the host as a user's does."""

    step: Callable[[int], object]
    timed: int = 10


def measure(steps: Steps, setup: Setup) -> dict[str, float]:
    """Gives the best and the median step in ms, the first in seconds, and the peak in GiB."""
    on_card = not setup.tiny

    def step_ms(index: int) -> float:
        start = time.perf_counter()
        steps.step(index)
        if on_card:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e3

    if on_card:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    warm = [step_ms(index) for index in range(WARM_UP)]
    # The peak leaves out what tuning borrows. But a replay allocates nothing, so a graph's peak
    # must include its capture.
    if on_card and setup.mode != "graph":
        torch.cuda.reset_peak_memory_stats()
    timed = [step_ms(WARM_UP + index) for index in range(steps.timed)]
    return {
        "best": min(timed),
        "median": statistics.median(timed),
        "first_s": warm[0] / 1e3,
        "peak_gib": torch.cuda.max_memory_allocated() / 2**30 if on_card else 0.0,
    }
