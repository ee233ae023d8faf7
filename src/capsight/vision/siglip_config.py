"""The sizes of SigLIP's towers, for both of their forms: torch modules and ONNX nodes."""

from pydantic import BaseModel

from capsight.io.text import read_json
from capsight.runtime.hub import CONFIG, PROCESSOR, WEIGHTS, fetch_repository

SIGLIP = "google/siglip-base-patch16-224"
IMAGE_PREFIX, TEXT_PREFIX = "vision_model.", "text_model."
EPSILON = 1e-6


class Sizes(BaseModel):
    """A tower's part of `config.json`, which leaves out the values that the base model has."""

    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    image_size: int = 224
    patch_size: int = 16
    vocab_size: int = 32000
    max_position_embeddings: int = 64


class Towers(BaseModel):
    text_config: Sizes = Sizes()
    vision_config: Sizes = Sizes()


def read_towers(name: str) -> Towers:
    folder = fetch_repository(name, [CONFIG], also_needed=[PROCESSOR, WEIGHTS])
    return read_json(folder / CONFIG, Towers, "SigLIP's configuration")
