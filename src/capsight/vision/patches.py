"""Pretrained vision models as backbones that give a photo's patch features."""

import math
from pathlib import Path
from typing import Any

import torch
from pydantic import AliasChoices, BaseModel, Field
from safetensors import SafetensorError
from torch import Tensor, nn

from capsight.errors import CapsightError
from capsight.io.text import read_json
from capsight.runtime.devices import compute_dtype, default_device
from capsight.runtime.hub import PROCESSOR, fetch_repository, file_hash
from capsight.runtime.model_folder import CONFIG, WEIGHTS
from capsight.vision.backbone import Backbone
from capsight.vision.preprocessing import Preprocessing
from capsight.vision.resnet import DEPTHS, folded, pretrained_resnet
from capsight.vision.siglip import ImageTower, load_tower
from capsight.vision.siglip_config import read_towers


class _Processor(BaseModel):
    """What Capsight uses of a Hugging Face image processor, or of timm's `pretrained_cfg`."""

    mean: tuple[float, float, float] = Field(validation_alias=AliasChoices("image_mean", "mean"))
    std: tuple[float, float, float] = Field(validation_alias=AliasChoices("image_std", "std"))
    size: int | dict[str, int] | list[int] = Field(
        validation_alias=AliasChoices("crop_size", "size", "input_size")
    )

    def preprocessing(self) -> Preprocessing:
        """The whole photo is squashed, where some processors would crop its edges away."""
        sizes = list(self.size.values()) if isinstance(self.size, dict) else self.size
        size = sizes if isinstance(sizes, int) else sizes[-1]
        return Preprocessing(size=size, mean=self.mean, std=self.std)


class _Config(BaseModel):
    model_type: str | None = None
    architecture: str | None = None
    pretrained_cfg: _Processor | None = None  # Only timm's models have it.


class PatchTokens(nn.Module):
    """Images [B, 3, H, W] to [B, 1 + grid², D]: the whole photo, then its regions, row by row."""

    def __init__(self, tower: nn.Module, grid: int) -> None:
        super().__init__()
        self.tower, self.grid = tower, grid

    def forward(self, images: Tensor) -> Tensor:
        output = self.tower(images)
        maps = getattr(output, "last_hidden_state", output)
        if maps.ndim == 3:  # A transformer's [B, tokens, D], with any class tokens first.
            side = math.isqrt(maps.shape[1])
            maps = maps[:, -(side**2) :].mT.unflatten(2, (side, side))
        whole = getattr(output, "pooler_output", None)
        whole = maps.mean((2, 3)) if whole is None else whole.flatten(1)
        if not self.grid:
            return whole[:, None]
        regions = nn.functional.adaptive_avg_pool2d(maps, self.grid).flatten(2).mT
        return torch.cat([whole[:, None], regions], dim=1)

    def extra_repr(self) -> str:
        return f"grid={self.grid}"  # Part of version 1's keys.


def patch_backbone(
    name: str, grid: int, preprocessing: Preprocessing | None = None, exact: bool = False
) -> Backbone:
    """`name` is a Hugging Face or timm repository, or a folder that holds a copy of one."""
    folder = fetch_repository(name, [CONFIG], also_needed=[PROCESSOR, WEIGHTS])
    config = read_json(folder / CONFIG, _Config, "a model's configuration")
    if config.pretrained_cfg and config.architecture in DEPTHS:
        tower: nn.Module = folded(pretrained_resnet(name, config.architecture))[:-1]
    elif config.model_type == "siglip":
        sizes = read_towers(name).vision_config
        tower = load_tower(ImageTower, name, sizes, compute_dtype(default_device(), exact))
    else:
        tower = _transformers_tower(name, folder, is_timm=bool(config.pretrained_cfg))
    processor = config.pretrained_cfg or read_json(
        fetch_repository(name, [PROCESSOR]) / PROCESSOR, _Processor, "an image processor"
    )
    settings = f"{grid} {file_hash(folder / CONFIG)}"
    preprocessing = preprocessing or processor.preprocessing()
    return Backbone(PatchTokens(tower, grid), preprocessing, exact, settings)


def _transformers_tower(name: str, folder: Path, is_timm: bool) -> nn.Module:
    import transformers

    transformers.logging.set_verbosity_error()  # A classifier that goes unused is no news.
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if (
            not any(hasattr(config, key) for key in ("vision_config", "num_channels"))
            and not is_timm
        ):
            raise CapsightError(
                f"{name} is no vision model, so it gives no patch features. "
                "Try google/siglip-base-patch16-224 or facebook/dinov2-small."
            )
        folder = fetch_repository(name, [CONFIG, WEIGHTS])
        model: Any = transformers.AutoModel.from_pretrained(
            folder, trust_remote_code=False, use_safetensors=True, dtype=torch.float32
        )
    except ImportError as error:
        raise CapsightError(f"{name} needs another package: {str(error).strip()}") from error
    except (ValueError, OSError, RuntimeError, SafetensorError) as error:
        raise CapsightError(f"{name} cannot be loaded as a backbone: {error}") from error
    tower: nn.Module = getattr(model, "vision_model", model)
    if getattr(tower, "pooler", None) is not None and config.model_type in ("vit", "deit"):
        tower.pooler = None  # type: ignore[assignment]  # Their checkpoints leave it untrained.
    return tower
