"""This workload generates tokens greedily, in bf16, with a cache of keys and values."""

from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from .blocks import SMOL, TINY, Block, Decoder
from .measure import Setup, Steps
from .speedups import captured, compiled_part
from .tokens import token_batch

CONTEXT = 1024


def through_cache(
    q: Tensor, k: Tensor, v: Tensor, extra: tuple[list[Tensor], Tensor, int | None]
) -> Tensor:
    """With no length it reads the whole cache through a mask, since a graph needs fixed shapes."""
    (keys, values), places, length = extra
    keys[:, :, places], values[:, :, places] = k, v
    if length:
        return F.scaled_dot_product_attention(
            q, keys[:, :, :length], values[:, :, :length], is_causal=q.shape[2] > 1, enable_gqa=True
        )
    mask = torch.arange(CONTEXT, device=q.device) <= places[:, None]
    grouped = q.reshape(len(q), k.shape[1], -1, q.shape[3])
    return F.scaled_dot_product_attention(grouped, keys, values, mask).reshape(q.shape)


def decode(setup: Setup, batch: int) -> Steps:
    """A step makes one token for each text. Compiled, it is also a CUDA graph."""
    sizes, prompt = setup.size(replace(SMOL, layers=32), TINY), setup.size(256, 21)
    model = Decoder(sizes, CONTEXT, through_cache).bfloat16()
    shape = batch, sizes.kv_heads, CONTEXT, sizes.head
    caches = [[torch.zeros(shape, dtype=torch.bfloat16) for _ in "kv"] for _ in model.blocks]

    def greedy(
        forward: Callable[..., Tensor], tokens: Tensor, places: Tensor, length: int | None
    ) -> Tensor:
        with torch.no_grad():
            x, cos, sin = model.tokens(tokens), model.cos[places], model.sin[places]
            for block, cache in zip(model.blocks, caches):
                x = forward(block, x, cos, sin, (cache, places, length))
            return F.linear(model.norm(x[:, -1:]), model.tokens.weight).argmax(2)

    prompts, _ = token_batch(batch, prompt, sizes.vocabulary, setup.device)
    tokens = greedy(Block.forward, prompts, torch.arange(prompt), prompt)
    place, forward = torch.tensor([prompt]), compiled_part(Block.forward, setup)

    def advance(length: int | None = None) -> Tensor:
        tokens.copy_(greedy(forward, tokens, place, length))
        place.add_(1)
        return tokens

    timed = setup.size(36, 2)
    if setup.mode == "eager":
        return Steps(lambda index: advance(prompt + index + 1).tolist(), timed)
    replay = captured(advance, setup)
    return Steps(lambda _: replay().tolist(), timed)
