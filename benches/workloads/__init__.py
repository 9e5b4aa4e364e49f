"""Whole models in PyTorch, which are the peers of the workload gates.

Each is written as a PyTorch user would write it for speed: with bf16 autocast, a fused optimizer
and the attention kernel that suits it. This file lists them and runs one.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
import torch._dynamo

from . import convnets, decoders, diffusion, encoders, experts, generation, gpt, small, vision
from .measure import Setup, Steps, measure

ALL_MODES = ("eager", "compile", "graph")
NO_GRAPH = ("eager", "compile")


@dataclass(frozen=True)
class Workload:
    """A model's builder, its modes from the cheapest to prepare, and how it sets cuDNN."""

    build: Callable[[Setup], Steps]
    modes: tuple[str, ...] = ALL_MODES
    cudnn_benchmark: bool = False
    cudnn_attention_when_eager: bool = True


def decoding(batch: int) -> Workload:
    # Compiled decoding is already a graph. Eager decoding meets a new length at each step, for
    # which cuDNN would take tens of milliseconds to plan.
    build = partial(generation.decode, batch=batch)
    return Workload(build, NO_GRAPH, cudnn_attention_when_eager=False)


def resnet(depths: tuple[int, ...], is_bottleneck: bool) -> Workload:
    build = partial(convnets.resnet, depths=depths, is_bottleneck=is_bottleneck)
    return Workload(build, cudnn_benchmark=True)


def recurrent(kind: small.Layers) -> Workload:
    # The layers are one call to cuDNN, which leaves the compiler nothing to fuse.
    return Workload(partial(small.recurrent, kind=kind), ("eager", "graph"), cudnn_benchmark=True)


WORKLOADS = {
    "gpt2": Workload(partial(gpt.gpt2, batch=16)),
    "gpt2-batch1": Workload(partial(gpt.gpt2, batch=1)),
    "llama": Workload(gpt.llama),
    # The manual and the fused model differ only in how they are spelled in Burn.
    "llama-manual": Workload(decoders.llama),
    "llama-scores": Workload(partial(decoders.llama, attend=decoders.by_scores)),
    "llama-fused": Workload(decoders.llama),
    "textgen": Workload(encoders.textgen, NO_GRAPH),
    "bert": Workload(encoders.bert),
    "moe": Workload(partial(experts.moe, experts=experts.LoopedExperts), NO_GRAPH),
    "moe-sorted": Workload(partial(experts.moe, experts=experts.GroupedExperts), NO_GRAPH),
    "moe-grouped": Workload(partial(experts.moe, experts=experts.GroupedExperts), NO_GRAPH),
    "lora": Workload(decoders.lora),
    "lora-checkpoint": Workload(partial(decoders.lora, recompute=True), NO_GRAPH),
    "lora-recompute": Workload(partial(decoders.lora, recompute=True), NO_GRAPH),
    "decode-1": decoding(1),
    "decode-16-fused": decoding(16),
    "head256": Workload(decoders.head256),
    "long": Workload(decoders.long),
    "window": Workload(decoders.window, NO_GRAPH),
    "resnet18": resnet((2, 2, 2, 2), is_bottleneck=False),
    "resnet50": resnet((3, 4, 6, 3), is_bottleneck=True),
    "mobilenet": Workload(convnets.mobilenet, cudnn_benchmark=True),
    "unet": Workload(diffusion.unet, cudnn_benchmark=True),
    "vit": Workload(vision.vit, cudnn_benchmark=True),
    "lstm": recurrent(torch.nn.LSTM),
    "gru": recurrent(torch.nn.GRU),
    "dqn": Workload(small.dqn, cudnn_benchmark=True),
    "mnist-cnn": Workload(small.mnist_cnn, cudnn_benchmark=True),
}


@contextmanager
def settings(workload: Workload, mode: str) -> Iterator[None]:
    """Changes PyTorch's process-wide settings for one run, and then restores them."""
    cudnn, cuda = torch.backends.cudnn, torch.backends.cuda
    benchmark = cudnn.benchmark
    attention = cuda.cudnn_sdp_enabled()  # type: ignore[no-untyped-call,unused-ignore]
    cudnn.benchmark = workload.cudnn_benchmark
    cuda.enable_cudnn_sdp(mode != "eager" or workload.cudnn_attention_when_eager)
    try:
        with torch._dynamo.config.patch(recompile_limit=64):
            yield
    finally:
        cudnn.benchmark = benchmark
        cuda.enable_cudnn_sdp(attention)


def build(workload: Workload, setup: Setup) -> Steps:
    """Makes the model on the device. A default device slows every op, so the steps have none."""
    torch.manual_seed(0)
    with torch.device(setup.device):
        return workload.build(setup)


def modes(name: str) -> tuple[str, ...]:
    return WORKLOADS[name].modes


def run(name: str, mode: str, tiny: bool = False) -> dict[str, float]:
    """Times a workload in one mode, and then frees the card for the next."""
    workload, setup = WORKLOADS[name], Setup(mode, tiny)
    if mode not in workload.modes:
        raise ValueError(f"{name} has no mode {mode!r}: choose from {', '.join(workload.modes)}")
    with settings(workload, mode):
        figures = measure(build(workload, setup), setup)
    # The compiler's caches hold tensors and graphs, so they go first.
    torch._dynamo.reset()
    gc.collect()
    if not tiny:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    return figures
