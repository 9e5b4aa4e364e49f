"""This file has images of ImageNet's size, and the workload that trains ViT-Base on them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .measure import Setup, Steps
from .training import adam, train_classifier

CLASSES = 1000


def layout(setup: Setup) -> torch.memory_format:
    """cuDNN is fastest with the channels last."""
    return setup.size(torch.channels_last, torch.contiguous_format)


def lay_out(model: nn.Module, setup: Setup) -> None:
    model.to(memory_format=layout(setup))  # type: ignore[call-overload,unused-ignore]


def images(setup: Setup) -> Tensor:
    shape = setup.size((128, 3, 224, 224), (4, 3, 32, 32))
    return torch.randn(shape).contiguous(memory_format=layout(setup))


class VitLayer(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, 12, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        x = x + self.mlp(x)
        return x


class Vit(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, width: int, tokens: int, layers: int) -> None:
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, width, 16, 16), nn.Linear(width, CLASSES)
        self.first = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.places = nn.Parameter(0.02 * torch.randn(1, tokens, width))
        self.encoder = nn.Sequential(*(VitLayer(width) for _ in range(layers)), nn.LayerNorm(width))

    def forward(self, x: Tensor) -> Tensor:
        first = self.first.expand(len(x), -1, -1)
        x = torch.cat([first, self.patches(x).flatten(2).transpose(1, 2)], 1)
        logits: Tensor = self.head(self.encoder(x + self.places)[:, 0])
        return logits


def vit(setup: Setup) -> Steps:
    model = Vit(*setup.size((768, 197, 12), (48, 5, 2)))
    lay_out(model, setup)
    optimizer = adam(model, 1e-4, setup, torch.optim.AdamW)
    return train_classifier(model, optimizer, setup, images(setup), CLASSES)
