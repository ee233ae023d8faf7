"""What a caption may say next, whatever the model would like."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from capsight.inference.vocabulary import END, START, UNKNOWN, Vocabulary
from capsight.runtime.model_folder import Section


class SearchOptions(Section):
    beams: int = Field(3, ge=1, le=64)
    # Finished captions are ranked by log probability / length ** length_penalty.
    length_penalty: float = Field(0.0, ge=-10, le=10)
    max_length: int = Field(30, ge=1, le=1000)  # In tokens, after the prefix.
    # For single English sentences: nothing said twice, and no ending such as "with a".
    tidy: bool = False
    max_words: int | None = Field(None, ge=1)  # With the prefix.
    prefix: str = Field("", max_length=500)
    count: int = Field(1, ge=1, le=16)  # Of different captions.


class Rules:
    def __init__(self, vocabulary: Vocabulary, options: SearchOptions) -> None:
        self._vocabulary, self._options = vocabulary, options
        self.prefix = vocabulary.encode(options.prefix)
        self._closers = vocabulary.stops.copy()
        self._closers[END] = True

    def apply(self, scores: NDArray[np.float32], written: NDArray[np.int64]) -> None:
        """Lowers the [N, V] scores of what may not follow the [N, T] tokens after the prefix."""
        vocabulary, options, length = self._vocabulary, self._options, written.shape[1]
        scores[:, [START, UNKNOWN]] = -np.inf
        if length == 0:
            scores[:, ~vocabulary.openers] = -np.inf
        if length == options.max_length:
            scores[:, END + 1 :] = -np.inf
        last_word = np.full(len(scores), length == options.max_length - 1)
        if options.max_words:
            words = len(options.prefix.split()) + vocabulary.openers[written].sum(1)
            spaced = vocabulary.openers | (np.array(vocabulary.plain) == "")
            scores[np.ix_(words >= options.max_words, spaced)] = -np.inf
            last_word |= words == options.max_words - 1
        if options.tidy:
            self._keep_tidy(scores, written, last_word)

    def _keep_tidy(
        self, scores: NDArray[np.float32], written: NDArray[np.int64], last_word: NDArray[np.bool_]
    ) -> None:
        # A large cost, not a ban, so that some caption can always end.
        cost, minor = 100, self._vocabulary.minor
        scores[np.ix_(last_word, minor)] -= cost
        if not written.shape[1]:
            return
        last = written[:, -1]
        scores[np.ix_(minor[last], self._closers)] -= cost
        scores[self._vocabulary.stops[last], END + 1 :] -= cost
        scores[np.arange(len(last)), last] -= cost
        rows, places = np.nonzero(written[:, :-1] == last[:, None])
        followers = written[rows, places + 1]
        repeats = ~(minor[last[rows]] & minor[followers])
        scores[rows[repeats], followers[repeats]] -= cost
        # A word may come back only to begin a name: "a train at a train station".
        stems = self._vocabulary.stems[written]
        again = (stems[:, :-1] == stems[:, -1:]).any(1) & ~minor[last]
        scores[np.ix_(again & self._vocabulary.openers[last], minor | self._closers)] -= cost
