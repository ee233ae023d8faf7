"""Writes `timm_outputs.npz`: timm's own pooled features of one photo. It needs timm.

timm imports torchvision for its transforms, which its ResNets do not use.
"""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import skimage.data
import torch

for part in ("", ".ops", ".ops.misc", ".models", ".models.feature_extraction", ".transforms"):
    sys.modules[f"torchvision{part}"] = mock.MagicMock(FrozenBatchNorm2d=type("Unused", (), {}))
sys.modules["timm.data"] = mock.MagicMock()

import timm  # noqa: E402

pixels = skimage.data.chelsea()[None, ::4, ::4]
outputs = {"pixels": pixels}
for name in ("resnet18.a1_in1k", "resnet50.a1_in1k"):
    model = timm.create_model(f"hf_hub:timm/{name}", pretrained=True, num_classes=0).eval()
    mean, std = (np.array(model.pretrained_cfg[key]) for key in ("mean", "std"))
    images = torch.tensor((pixels / 255 - mean) / std).float().permute(0, 3, 1, 2)
    outputs[name] = model(images).detach().numpy()
np.savez_compressed(Path(__file__).with_suffix(".npz"), **outputs)
