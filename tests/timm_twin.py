#!/usr/bin/env python3
"""Checks the resnet example against `timm`.

usage: timm_twin.py compare MODEL FOLDER   checks what the example made of MODEL with --logits
       timm_twin.py random FOLDER          writes a narrow random ResNet-18, and its logits
"""

import json
import sys
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file
from torch import Tensor, nn


def logits_of(model: nn.Module, side: int) -> tuple[Tensor, float]:
    """Those of the example's test pattern in f32, and the most by which autocast misses them."""
    index = torch.arange(6 * side * side).reshape(2, 3, side, side)
    images = index % 251 * (index % 13 + 1) % 64 / 16 - 2
    with torch.no_grad():
        exact = model.eval()(images).flatten()
        with torch.autocast("cpu", torch.bfloat16):
            return exact, (model(images).flatten() - exact).abs().max().item()


def load(model: str) -> nn.Module:
    source = "local-dir" if Path(model).is_dir() else "hf-hub"
    loaded: nn.Module = timm.create_model(f"{source}:{model}", pretrained=True)
    return loaded


def compare(model: str, folder: str) -> None:
    """Our logits may miss those in f32 by twice as much as PyTorch's autocast does."""
    ours, agree = json.loads(Path(folder, "logits.json").read_text()), True
    for when, weights in [("before", model), ("after", folder)]:
        expected, allowed = logits_of(load(weights), ours["side"])
        miss = (torch.tensor(ours[when]) - expected).abs().max().item()
        largest = expected.abs().max()
        print(
            f"{when}: logits up to {largest:.1f} differ by {miss:.2g}, autocast's by {allowed:.2g}"
        )
        agree &= miss <= 2 * allowed
    sys.exit(0 if agree else 1)


def random(folder: str) -> None:
    torch.manual_seed(0)
    widths = {"channels": [8, 8, 8, 8]}
    model = timm.create_model("resnet18", num_classes=10, zero_init_last=False, **widths)
    for tensor in model.state_dict().values():
        # Norms start as the identity, where a mix-up would not show.
        if tensor.dim() == 1:
            tensor += 0.2 * torch.rand_like(tensor)
    halves = {name: tensor.bfloat16() for name, tensor in model.state_dict().items()}
    model.load_state_dict(halves)
    save_file(halves, Path(folder, "model.safetensors"))
    normalization = {"mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": "resnet18", "num_classes": 10, "model_args": widths}
    text = json.dumps({**config, "pretrained_cfg": normalization})
    Path(folder, "config.json").write_text(text + "\n")
    logits, error = logits_of(model, 32)
    reference = {"logits": [round(logit, 6) for logit in logits.tolist()], "bf16_error": error}
    Path(folder, "logits.json").write_text(json.dumps(reference) + "\n")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["compare", model, folder]:
            compare(model, folder)
        case ["random", folder]:
            random(folder)
        case _:
            sys.exit(__doc__)
