"""These models are made of small ops, so that the cost of a launch sets their speed."""

from collections.abc import Callable
from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .measure import Setup, Steps
from .training import adam, stepper, train_classifier
from .vision import lay_out

ACTIONS = 6
ATOMS = 51

Layers = Callable[..., nn.Module]


def mnist_cnn(setup: Setup) -> Steps:
    """Each step uploads its batch."""
    model = nn.Sequential(
        nn.Conv2d(1, 8, 3),
        nn.Dropout(),
        nn.Conv2d(8, 16, 3),
        nn.Dropout(),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(8),
        nn.Flatten(),
        nn.Linear(1024, 512),
        nn.Dropout(),
        nn.ReLU(),
        nn.Linear(512, 10),
    )
    lay_out(model, setup)
    digits = torch.arange(4096, device="cpu") % 10
    shapes, noise = (torch.rand(count, 1, 28, 28, device="cpu") for count in (10, 4096))
    pixels = (shapes[digits] + noise) * 127
    batches = list(zip(torch.split(pixels, 64), torch.split(digits, 64)))

    def loss_of(x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(model((x / 255 - 0.5) / 0.3), y)

    step = stepper(loss_of, adam(model, 1e-3, setup), setup)
    return Steps(lambda index: step(*batches[index % len(batches)]).item(), setup.size(300, 30))


def log_returns(net: nn.ModuleList, x: Tensor) -> Tensor:
    """A dueling network gives each action's distribution of returns, in logarithms."""
    x = F.relu(net[1](F.relu(net[0](x))))
    advantage = net[3](x).view(-1, ACTIONS, ATOMS)
    return F.log_softmax(net[2](x)[:, None] + advantage - advantage.mean(1, True), 2)


def of_action(every: Tensor, action: Tensor) -> Tensor:
    return every.gather(1, action.view(-1, 1, 1).expand(-1, 1, ATOMS))[:, 0]


def dqn(setup: Setup) -> Steps:
    """Trains a categorical DQN on transitions that each step uploads."""
    shapes = (128, 256), (256, 256), (256, ATOMS), (256, ACTIONS * ATOMS)
    net = nn.ModuleList(nn.Linear(*shape) for shape in shapes)
    target, atoms = deepcopy(net), torch.linspace(-10, 10, ATOMS)

    def loss_of(
        state: Tensor, after: Tensor, reward: Tensor, discount: Tensor, action: Tensor
    ) -> Tensor:
        with torch.no_grad():
            every = log_returns(target, after).exp()
            mass = of_action(every, (every * atoms).sum(2).argmax(1))
            place = ((reward + discount * atoms).clamp(-10, 10) + 10) / 0.4
            below = place.floor().clamp(max=ATOMS - 2)
            upper, below = mass * (place - below), below.long()
            wanted = torch.zeros_like(mass).scatter_add_(1, below, mass - upper)
            wanted.scatter_add_(1, below + 1, upper)
        return -(of_action(log_returns(net, state), action) * wanted).sum(1).mean()

    rows = torch.rand(17 * 256, 128, device="cpu")
    rewards, discounts = 2 * rows[:, :1] - 1, 0.99 * (rows[:, 1:2] >= 0.3)
    columns = rows, rows[1:], rewards, discounts, (rows[:, 2:3] * ACTIONS).long()
    batches = list(zip(*(torch.split(column, 256) for column in columns)))[:16]
    step = stepper(loss_of, adam(net, 1e-3, setup), setup, clip=10)

    def learn(index: int) -> object:
        count = index + 1
        if count % 200 == 0:
            target.load_state_dict(net.state_dict())
        return step(*batches[count % len(batches)]).item()

    return Steps(learn, setup.size(500, 20))


class Recurrent(nn.Module):  # type: ignore[misc,unused-ignore]
    def __init__(self, width: int, kind: Layers) -> None:
        super().__init__()
        self.layers, self.head = kind(width, width, 2, batch_first=True), nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head(self.layers(x)[0][:, -1])
        return logits


def recurrent(setup: Setup, kind: Layers) -> Steps:
    batch, length, width = setup.size((64, 128, 512), (4, 6, 16))
    model, x = Recurrent(width, kind), torch.randn(batch, length, width)
    return train_classifier(model, adam(model, 1e-3, setup), setup, x, 10)
