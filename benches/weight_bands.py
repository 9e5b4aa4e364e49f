#!/usr/bin/env python3
"""Counts the rows and columns of a model's weights that fit one band of f16 exponents.

usage: weight_bands.py [MODEL]    (needs huggingface_hub, safetensors and torch)
"""

import sys

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor


def spans(matrix: Tensor) -> Tensor:
    """The binades from each row's largest element to its smallest that is not 0."""
    fields = ((matrix.bfloat16().view(torch.int16) >> 7) & 0xFF).clamp(min=1)
    return ((fields.amax(1, keepdim=True) - fields + 1) * (matrix != 0)).amax(1)


if __name__ == "__main__":
    model = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M"
    weights = load_file(hf_hub_download(model, "model.safetensors")).values()
    lines = torch.cat([spans(side) for w in weights if w.dim() == 2 for side in (w, w.t())])
    for band in (33, 30):
        print(f"{(lines <= band).sum()} of {len(lines)} rows and columns fit {band} binades")
    print(f"the widest spans {lines.max()}")
