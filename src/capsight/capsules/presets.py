"""The networks of the three presets. Each maps its inputs to class capsules [B, J, 16]."""

import torch
from torch import Tensor, nn

from capsight.capsules.classifier import ClassifierConfig
from capsight.capsules.network import CLASS_CAPSULE_DIM, CapsuleNetwork, Decoder, channels_last
from capsight.nn import DigitCaps, PrimaryCaps

PATCH_GRID = 3


def convolutional_trunk(channels: int, size: int) -> tuple[nn.Sequential, int]:
    """Layers that halve an image until it is 8x8 or less, with 96 channels, and that size."""

    def block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
        conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return [conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]

    layers = block(channels, 32, kernel=5)
    while size > 32:
        layers, size = layers + block(32, 32, stride=2), (size + 1) // 2
    layers += block(32, 64, stride=2) + block(64, 64) + block(64, 96, stride=2) + block(96, 96)
    return nn.Sequential(*layers), (size + 3) // 4


class CompactNetwork(nn.Module):
    """A few 3x3 convolutions under 72 primary capsules, where the paper has 1,152."""

    def __init__(self, routing_iters: int, channels: int, size: int, classes: int) -> None:
        super().__init__()
        self.trunk, side = convolutional_trunk(channels, size)
        self.primary_caps = PrimaryCaps(96, 8, 8, kernel_size=3, stride=2)
        capsules = 8 * ((side - 1) // 2) ** 2
        self.digit_caps = DigitCaps(capsules, 8, classes, CLASS_CAPSULE_DIM, routing_iters)
        self.decoder = Decoder(classes, (channels, size, size), widths=(128, 128))

    def forward(self, x: Tensor) -> Tensor:
        capsules: Tensor = self.digit_caps(self.primary_caps(self.trunk(channels_last(x))))
        return capsules


class PatchNetwork(nn.Module):
    """Capsules over a frozen backbone's tokens, [B, 1 + PATCH_GRID², width]."""

    def __init__(self, routing_iters: int, width: int, classes: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(0.2)
        self.primary_caps = PrimaryCaps(width, 16, 16, kernel_size=1, stride=1)
        capsules = 16 * (1 + PATCH_GRID**2)
        self.digit_caps = DigitCaps(capsules, 16, classes, CLASS_CAPSULE_DIM, routing_iters)

    def forward(self, tokens: Tensor) -> Tensor:
        column = self.dropout(self.norm(tokens)).mT[..., None]  # [B, width, tokens, 1]
        capsules: Tensor = self.digit_caps(self.primary_caps(column))
        return capsules


Network = CapsuleNetwork | CompactNetwork | PatchNetwork


def build_network(config: ClassifierConfig) -> Network:
    size, classes, iterations = config.preprocessing.size, len(config.labels), config.routing_iters
    network: Network
    if config.backbone_width:
        network = PatchNetwork(iterations, config.backbone_width, classes)
    elif config.preset == "paper":
        network = CapsuleNetwork(iterations, channels=config.channels, size=size, classes=classes)
    else:
        network = CompactNetwork(iterations, config.channels, size, classes)
    if not config.reconstruction and not isinstance(network, PatchNetwork):
        del network.decoder
    with torch.no_grad():
        # Each class starts with 1 / classes of every vote, and squash flattens what is short.
        network.digit_caps.W.mul_(max(1, classes / 10))
    return network
