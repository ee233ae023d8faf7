"""What `recipes/writer` adds to SmolVLM: an adapter, and a critic that reads the tuned states.

A user's own writer is an adapter alone.

Shapes: N words, S the width of the probed states.
"""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from capsight.captioning.checked.language_model import SMOLVLM_500M, Adapter, Floats
from capsight.errors import CapsightError
from capsight.runtime.model_folder import ModelConfig, ModelFolder

# The critic's outputs at a word: that it is false, and that the sentence up to it is; and if that
# is true and ends here, that it is worth publishing, and that it is broken English.
FALSE_WORD, FALSE_SO_FAR, GOOD, BROKEN = range(4)
# In a guided search, what truth and worth count for beside a text's probability.
OF_TRUTH, OF_WORTH = 15, 4


class TuningConfig(ModelConfig):
    kind: Literal["adapter"] = "adapter"


class UserWriterConfig(ModelConfig):
    kind: Literal["writer"] = "writer"
    writer: str  # The model that the adapter fits.


@dataclass(frozen=True)
class Tuning:
    adapter: Adapter
    critic: Floats  # [4, S]
    critic_biases: Floats  # [4]

    @classmethod
    def load(cls, folder: ModelFolder) -> Self:
        folder.config(TuningConfig)
        arrays = folder.weights(["critic", "critic_biases"])
        return cls(_adapter_in(folder), arrays["critic"], arrays["critic_biases"])

    def save(self, folder: ModelFolder) -> None:
        critic = {"critic": self.critic, "critic_biases": self.critic_biases}
        folder.save(TuningConfig(), _stored(self.adapter) | critic)

    def criticism(self, states: Floats) -> Floats:
        """[N, S] to [N, 4] log odds."""
        return np.vecdot(states[:, None], self.critic) + self.critic_biases

    def guide(self, states: Floats) -> tuple[float, float]:
        """A `smolvlm.Guide`, away from false words and from stopping before enough is said."""
        [odds] = self.criticism(states[None])
        false, thin = np.logaddexp(0, [odds[FALSE_WORD], -odds[GOOD]])
        return OF_TRUTH * false, OF_WORTH * thin


@dataclass(frozen=True)
class UserWriter:
    name: str
    adapter: Adapter

    @classmethod
    def load(cls, folder: ModelFolder) -> Self:
        return cls(folder.config(UserWriterConfig).writer, _adapter_in(folder))

    def save(self, folder: ModelFolder) -> None:
        folder.save(UserWriterConfig(writer=self.name), _stored(self.adapter))


def _stored(adapter: Adapter) -> dict[str, NDArray[Any]]:
    return {f"adapter.{number}": part.astype(np.float16) for number, part in enumerate(adapter)}


def _adapter_in(folder: ModelFolder) -> Adapter:
    keys = [f"adapter.{number}" for number in range(len(SMOLVLM_500M.adapter_shapes(1)))]
    parts = [part.astype(np.float32) for part in folder.weights(keys).values()]
    if [part.shape for part in parts] != SMOLVLM_500M.adapter_shapes(parts[0].shape[-1]):
        raise CapsightError(f"{folder.path} holds an adapter of another model than SmolVLM2-500M.")
    return parts
