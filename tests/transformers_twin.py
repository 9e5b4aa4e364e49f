#!/usr/bin/env python3
"""Checks the gpt2 example against `transformers`.

usage: transformers_twin.py compare FOLDER   loads what the example saved with --logits
       transformers_twin.py random FOLDER    writes a small random checkpoint, and its logits
       transformers_twin.py cut FOLDER       writes the published GPT-2, cut to fit lavapipe
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel


def logits_of(model: GPT2LMHeadModel, tokens: list[int]) -> torch.Tensor:
    with torch.no_grad():
        return model.eval()(torch.tensor([tokens])).logits.flatten().float()


def compare(folder: Path) -> None:
    """Our logits may miss those in f32 by twice as much as the library's own in bf16."""
    ours = json.loads((folder / "logits.json").read_text())
    model, loading = GPT2LMHeadModel.from_pretrained(folder, output_loading_info=True)
    if any(loading.values()):
        sys.exit(f"the checkpoint does not load whole: {loading}")
    expected = logits_of(model, ours["tokens"])
    miss = (torch.tensor(ours["logits"]) - expected).abs().max()
    allowed = (logits_of(model.bfloat16(), ours["tokens"]) - expected).abs().max()
    print(f"logits up to {expected.abs().max():.1f} differ by at most {miss:.2g}")
    print(f"transformers in bf16 differs from itself in f32 by {allowed:.2g}")
    sys.exit(0 if miss <= 2 * allowed else 1)


def random(folder: Path) -> None:
    torch.manual_seed(0)
    sizes = {"vocab_size": 99, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    for parameter in model.parameters():
        # Biases start at zero, where a mix-up would not show.
        parameter.data = (parameter.data + 0.1 * torch.randn_like(parameter)).bfloat16().float()
    model.save_pretrained(folder)
    tokens = torch.randint(99, (12,)).tolist()
    logits, in_bf16 = logits_of(model, tokens), logits_of(model.bfloat16(), tokens)
    reference = {
        "tokens": tokens,
        "logits": [round(logit, 6) for logit in logits.tolist()],
        "bf16_error": (in_bf16 - logits).abs().max().item(),
    }
    (folder / "logits.json").write_text(json.dumps(reference) + "\n")


def cut(folder: Path) -> None:
    """Lavapipe binds at most 128 MiB, and the whole embedding takes 147 MiB in f32."""
    name = "openai-community/gpt2"
    model = GPT2LMHeadModel.from_pretrained(name)
    model.resize_token_embeddings(40_000)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)


if __name__ == "__main__":
    commands = {"compare": compare, "random": random, "cut": cut}
    if len(sys.argv) != 3 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](Path(sys.argv[2]))
