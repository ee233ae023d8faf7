"""The transformer decoder's sizes, for both of its forms: a torch module and ONNX nodes."""

from pydantic import Field

from capsight.runtime.model_folder import Section

HEAD_WIDTH = 64
EMBEDDING_TOKENS = 4
HINT_FLOOR, HINT_SCALE = 0.1, 10


class Architecture(Section):
    width: int = Field(256, ge=HEAD_WIDTH, le=4096, multiple_of=HEAD_WIDTH)
    layers: int = Field(3, ge=1, le=48)
    dropout: float = Field(0.0, ge=0, lt=1)
    embedding_width: int = Field(384, ge=1, le=4096, alias="gist_width")
    hinted_words: int = Field(0, ge=0, le=100_000)
