"""These workloads train a decoder: plain, with wide heads, on long texts, and with LoRA."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint

from .blocks import SMOL, TINY, Attend, Block, Decoder, Sizes, causal, plain_linear
from .measure import Setup, Steps
from .speedups import compiled_part, compiled_whole
from .tokens import token_batch
from .training import train_language


def train(
    model: Decoder,
    shape: tuple[int, int],
    setup: Setup,
    clip: bool = False,
    mask: object = None,
    recompute: bool = False,
) -> Steps:
    forward, loss = compiled_part(Block.forward, setup), compiled_part(Decoder.loss, setup)

    def loss_of(inputs: Tensor, targets: Tensor) -> Tensor:
        x, given = model.tokens(inputs), (model.cos, model.sin, mask)
        # With a frozen table, the first block would differ from the rest and be compiled apart.
        if not x.requires_grad:
            x.requires_grad_()
        for block in model.blocks:
            if recompute:
                x = checkpoint(forward, block, x, *given, use_reentrant=False)
            else:
                x = forward(block, x, *given)
        return loss(model, x, targets)

    whole, vocabulary = compiled_whole(loss_of, setup), model.tokens.num_embeddings
    return train_language(
        model, lambda: whole(*token_batch(*shape, vocabulary, setup.device)), setup, clip
    )


def by_scores(q: Tensor, k: Tensor, v: Tensor, _: None) -> Tensor:
    """This is attention written by hand, as public Burn models have it."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    future = torch.ones(q.shape[2], q.shape[2], dtype=torch.bool, device=q.device).triu(1)
    scores: Tensor = q @ k.mT / q.shape[3] ** 0.5
    return scores.masked_fill(future, -torch.inf).softmax(3) @ v


def llama(setup: Setup, attend: Attend = causal) -> Steps:
    shape = setup.size((8, 1024), (2, 48))
    return train(Decoder(setup.size(SMOL, TINY), shape[1], attend), shape, setup, clip=True)


def head256(setup: Setup) -> Steps:
    sizes = Sizes(32768, width=2304, hidden=9216, heads=8, kv_heads=4, head=256, layers=4)
    shape = setup.size((2, 4096), (2, 48))
    return train(Decoder(setup.size(sizes, TINY), shape[1]), shape, setup)


def long(setup: Setup) -> Steps:
    length = setup.size(8192, 200)
    return train(Decoder(setup.size(SMOL, TINY), length), (1, length), setup)


def by_flex(q: Tensor, k: Tensor, v: Tensor, mask: BlockMask) -> Any:
    return flex_attention(q, k, v, block_mask=mask, enable_gqa=True)


def by_mask(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    k, v = k.repeat_interleave(3, 1), v.repeat_interleave(3, 1)
    return F.scaled_dot_product_attention(q, k, v, mask)


def window(setup: Setup) -> Steps:
    """A sliding window is FlexAttention when compiled, and SDPA with a mask when eager."""
    length = setup.size(8192, 200)

    def sees(_batch: object, _head: object, query: Tensor, key: Tensor) -> Tensor:
        return (query >= key) & (query - key < length // 8)

    attend: Attend
    mask: object
    # FlexAttention has no backward pass on the CPU.
    if setup.mode == "compile" and not setup.tiny:
        attend, mask = by_flex, create_block_mask(sees, None, None, length, length, setup.device)
    else:
        attend, mask = by_mask, sees(0, 0, torch.arange(length)[:, None], torch.arange(length))
    return train(Decoder(setup.size(SMOL, TINY), length, attend), (1, length), setup, mask=mask)


class Adapted(nn.Module):  # type: ignore[misc,unused-ignore]
    """A linear layer has a LoRA adapter of rank 16 beside it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.base = plain_linear(inputs, outputs)
        self.lora_a = nn.Parameter(torch.randn(16, inputs) / 16)
        self.lora_b = nn.Parameter(torch.zeros(outputs, 16))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.base(x) + F.linear(F.linear(x, self.lora_a), self.lora_b) * 2
        return y


def lora(setup: Setup, recompute: bool = False) -> Steps:
    sizes = Sizes(128256, width=2048, hidden=8192, heads=32, kv_heads=8, head=64, layers=16)
    shape = setup.size((4, 1024), (2, 48))
    model = Decoder(setup.size(sizes, TINY), shape[1], linear=Adapted)
    for name, parameter in model.named_parameters():
        if "lora" not in name:
            parameter.requires_grad_(False).data = parameter.data.bfloat16()
    if not setup.tiny:
        # The f32 weights are gone, and the steps should not carve their blocks up.
        torch.cuda.empty_cache()
    return train(model, shape, setup, recompute=recompute)
