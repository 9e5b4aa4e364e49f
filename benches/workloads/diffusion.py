"""This workload trains a small diffusion U-Net to find the noise in images of 32 x 32."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .measure import Setup, Steps
from .training import stepper
from .vision import lay_out, layout

HEADS = 4
TIMES = 1000


def square(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)


def group_norm(channels: int) -> nn.Module:
    return nn.GroupNorm(min(channels // 4, 32), channels)


def layer(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(group_norm(inputs), nn.SiLU(), square(inputs, outputs, 3))


class Residual(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, inputs: int, outputs: int, time: int) -> None:
        super().__init__()
        self.first, self.second = layer(inputs, outputs), layer(outputs, outputs)
        self.time = nn.Sequential(nn.SiLU(), nn.Linear(time, outputs))
        self.shortcut = square(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        y: Tensor = self.second(self.first(x) + self.time(time)[:, :, None, None])
        return y.add(self.shortcut(x))


class Attention(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(group_norm(channels), square(channels, 3 * channels, 1))
        self.out = square(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).flatten(2).unflatten(1, (3, HEADS, -1)).transpose(3, 4).unbind(1)
        y = F.scaled_dot_product_attention(q, k, v).transpose(2, 3).reshape(x.shape)
        return x.add(self.out(y))


class UNet(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, widths: tuple[int, ...], depth: int) -> None:
        super().__init__()
        self.base = inputs = widths[0]
        time, skips = 4 * inputs, [inputs]
        self.time = nn.Sequential(nn.Linear(inputs, time), nn.SiLU(), nn.Linear(time, time))
        self.stem, self.head = square(3, inputs, 3), layer(inputs, 3)
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for index, outputs in enumerate(widths):
            for _ in range(depth):
                self.down.append(Residual(inputs, outputs, time))
                skips.append(inputs := outputs)
            if index + 1 < len(widths):
                self.down.append(square(outputs, outputs, 3, 2))
                skips.append(outputs)
        self.before, self.after = (Residual(inputs, inputs, time) for _ in range(2))
        self.attention = Attention(inputs)
        for index, outputs in reversed(list(enumerate(widths))):
            for _ in range(depth + 1):
                self.up.append(Residual(inputs + skips.pop(), outputs, time))
                inputs = outputs
            if index > 0:
                double = nn.Upsample(scale_factor=2)
                self.up.append(nn.Sequential(double, square(outputs, outputs, 3)))

    def embed(self, steps: Tensor) -> Tensor:
        half = self.base // 2
        rates = (torch.arange(half, device=steps.device) * (-math.log(1e4) / half)).exp()
        angles = steps[:, None] * rates
        time: Tensor = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        return time

    def forward(self, images: Tensor, steps: Tensor) -> Tensor:
        time, x = self.embed(steps), self.stem(images)
        skips = [x]
        for block in self.down:
            x = block(x, time) if isinstance(block, Residual) else block(x)
            skips.append(x)
        x = self.after(self.attention(self.before(x, time)), time)
        for block in self.up:
            is_joined = isinstance(block, Residual)
            x = block(torch.cat([x, skips.pop()], 1), time) if is_joined else block(x)
        noise: Tensor = self.head(x)
        return noise


def unet(setup: Setup) -> Steps:
    widths: tuple[int, ...] = setup.size((128, 256, 256), (16, 32))
    model, shape = UNet(widths, setup.size(2, 1)), setup.size((128, 3, 32, 32), (2, 3, 8, 8))
    lay_out(model, setup)
    noise = torch.randn(shape).contiguous(memory_format=layout(setup))
    batch = (noise.flip(0, 3), noise, torch.randint(TIMES, shape[:1]).float())
    optimizer = torch.optim.AdamW(
        model.parameters(), 3e-4, weight_decay=1e-4, fused=True, capturable=setup.mode == "graph"
    )

    def loss_of(images: Tensor, noise: Tensor, steps: Tensor) -> Tensor:
        angle = steps[:, None, None, None] * (math.pi / 2 / TIMES)
        return F.mse_loss(model(images * angle.cos() + noise * angle.sin(), steps), noise)

    step = stepper(loss_of, optimizer, setup, compiles_graph=True)
    return Steps(lambda _: step(*batch).item())
