"""These workloads train ResNet-18, ResNet-50 and MobileNetV2."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .measure import Setup, Steps
from .training import train_classifier
from .vision import CLASSES, images, lay_out

# Of each stage of MobileNetV2: the expansion, the channels, the blocks and the first one's stride.
STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def conv_norm(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def train(layers: list[nn.Module], head: list[nn.Module], setup: Setup) -> Steps:
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head)
    lay_out(model, setup)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, fused=True)
    return train_classifier(model, optimizer, setup, images(setup), CLASSES, compiles_graph=True)


class Residual(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, inputs: int, outputs: int, stride: int, is_bottleneck: bool) -> None:
        super().__init__()
        relu, width = nn.ReLU(inplace=True), outputs // 4
        if is_bottleneck:
            inner = [conv_norm(inputs, width, 1), relu, conv_norm(width, width, 3, stride)]
            self.path = nn.Sequential(*inner, relu, conv_norm(width, outputs, 1))
        else:
            inner = [conv_norm(inputs, outputs, 3, stride)]
            self.path = nn.Sequential(*inner, relu, conv_norm(outputs, outputs, 3))
        is_same = inputs == outputs
        self.shortcut = nn.Identity() if is_same else conv_norm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.path(x) + self.shortcut(x), inplace=True)


def resnet(setup: Setup, depths: tuple[int, ...], is_bottleneck: bool) -> Steps:
    layers, inputs = [conv_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate(depths):
        outputs = (256 if is_bottleneck else 64) << stage
        for index in range(depth):
            stride = 2 if stage > 0 and index == 0 else 1
            layers.append(Residual(inputs, outputs, stride, is_bottleneck))
            inputs = outputs
    return train(layers, [nn.Linear(inputs, CLASSES)], setup)


class Inverted(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        relu, wide = nn.ReLU6(inplace=True), inputs * expansion
        widen = [conv_norm(inputs, wide, 1), relu] if expansion > 1 else []
        self.path = nn.Sequential(
            *widen, conv_norm(wide, wide, 3, stride, wide), relu, conv_norm(wide, outputs, 1)
        )
        self.is_residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.path(x)
        return y + x if self.is_residual else y


def mobilenet(setup: Setup) -> Steps:
    layers, inputs = [conv_norm(3, 32, 3, 2), nn.ReLU6(inplace=True)], 32
    for expansion, outputs, depth, stride in STAGES:
        for index in range(depth):
            layers.append(Inverted(inputs, outputs, expansion, stride if index == 0 else 1))
            inputs = outputs
    layers += [conv_norm(inputs, 1280, 1), nn.ReLU6(inplace=True)]
    return train(layers, [nn.Dropout(0.2), nn.Linear(1280, CLASSES)], setup)
