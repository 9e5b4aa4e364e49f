"""These are the training steps that several workloads share."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .measure import Setup, Steps
from .speedups import captured, compiled


def train_language(
    model: nn.Module, loss_of: Callable[[], Any], setup: Setup, clip: bool = False
) -> Steps:
    """Trains with AdamW at Burn's weight decay. The caller compiles what `loss_of` calls."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, 3e-4, weight_decay=1e-4, fused=True)

    def step(_: int) -> object:
        with torch.autocast(setup.device, torch.bfloat16):
            loss = loss_of()
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return Steps(step)


def adam(
    model: nn.Module, rate: float, setup: Setup, kind: type[torch.optim.Adam] = torch.optim.Adam
) -> torch.optim.Adam:
    return kind(model.parameters(), rate, eps=1e-5, fused=True, capturable=setup.mode == "graph")


def stepper(
    loss_of: Callable[..., Any],
    optimizer: torch.optim.Optimizer,
    setup: Setup,
    clip: float | None = None,
    compiles_graph: bool = False,
) -> Callable[..., Tensor]:
    """Makes a step on tensors that may be on the host. As a graph, it holds the optimizer too."""
    if setup.mode == "compile" or (setup.mode == "graph" and compiles_graph):
        loss_of = compiled(loss_of, setup)
    device = setup.device

    def step(*batch: Tensor) -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=not setup.tiny, cache_enabled=False):
            loss = loss_of(*(x.to(device) for x in batch))
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], clip)
        optimizer.step()
        detached: Tensor = loss.detach()
        return detached

    return captured(step, setup, optimizer) if setup.mode == "graph" else step


def train_classifier(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    setup: Setup,
    x: Tensor,
    classes: int,
    compiles_graph: bool = False,
) -> Steps:
    """Trains on one batch with random labels, which stays on the device."""
    y = torch.randint(classes, (len(x),))
    step = stepper(
        lambda x, y: F.cross_entropy(model(x), y), optimizer, setup, compiles_graph=compiles_graph
    )
    return Steps(lambda _: step(x, y).item(), 12)
