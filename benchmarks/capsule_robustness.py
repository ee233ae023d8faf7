"""`compact` against a plain CNN of equal size, on MNIST digits moved at test time only.

Both have the same trunk, and train with the same recipe on shifts of up to 2 pixels.

usage: python benchmarks/capsule_robustness.py [EPOCHS]
"""

import math
import sys

import numpy as np
import torch
from timing import DATA
from torch import nn

from capsight.capsules.model import as_tensor
from capsight.capsules.network import channels_last
from capsight.capsules.presets import CompactNetwork, convolutional_trunk
from capsight.datasets.classes import read_examples
from capsight.runtime.devices import autocast
from capsight.training.capsules.augmentation import shift, warp
from capsight.training.capsules.task import CapsuleLoss
from capsight.training.task import Recipe

EPOCHS, CPU = int(sys.argv[1]) if sys.argv[1:] else 2, torch.device("cpu")
splits = read_examples(DATA / "mnist", hold_out=False)
(images, labels), (tests, answers) = (
    (as_tensor(split.images[..., None]), torch.tensor(np.array(split.labels, int)[:, 0]))
    for split in splits.values()
)


def fit(model, loss_of):
    recipe, steps = Recipe(EPOCHS, 4e-3, weight_decay=0.05), EPOCHS * len(images) // 120
    optimizer = recipe.optimizer(model)
    order = torch.cat([torch.randperm(len(images)) for _ in range(EPOCHS)])
    for step, batch in enumerate(order.split(120)):
        with autocast(CPU):
            loss = loss_of(channels_last(shift(images[batch])), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        for group in optimizer.param_groups:
            group["lr"] = recipe.rate(step, steps)
        optimizer.step()
    model.eval()


def moved(degrees=0, scale=0, pixels=0):
    def uniform(*shape):
        return 2 * torch.rand(len(tests), *shape) - 1

    angles, scales = math.radians(degrees) * uniform(), (1 + scale * uniform(1)).expand(-1, 2)
    return warp(tests, angles, scales, pixels / 28 * uniform(2))


@torch.no_grad()
def error(scores_of, digits):
    with autocast(CPU):
        guesses = torch.cat([scores_of(channels_last(x)).argmax(1) for x in digits.split(125)])
    return 100 * (guesses != answers).float().mean()


torch.manual_seed(0)
capsules = CompactNetwork(3, channels=1, size=28, classes=10)
head = [nn.Conv2d(96, 64, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(576, 157), nn.ReLU()]
cnn = nn.Sequential(convolutional_trunk(1, 28)[0], *head, nn.Linear(157, 10))
fit(capsules, lambda x, y: CapsuleLoss(capsules, 10)(x, torch.eye(10)[y]))
fit(cnn, lambda x, y: nn.functional.cross_entropy(cnn(x), y))
del capsules.decoder
print("weights:", *(f"{sum(w.numel() for w in m.parameters()):,}" for m in (capsules, cnn)))
for name, digits in {
    "as they are": tests,
    "shifted up to 6 pixels": moved(pixels=6),
    "rotated up to 45 degrees": moved(degrees=45),
    "scaled up to 40%": moved(scale=0.4),
    "all three": moved(45, 0.4, 6),
}.items():
    ours, theirs = error(lambda x: capsules(x).norm(dim=2), digits), error(cnn, digits)
    print(f"{name}: capsules {ours:.2f}%, CNN {theirs:.2f}%, ratio {ours / theirs:.2f}")
