"""The int8 graphs against transformers in float32, and batches against single requests."""

import numpy as np
import pytest

from capsight.captioning.checked.settings import CheckedConfig
from capsight.captioning.checked.transformers_writer import TransformersWriter
from capsight.captioning.checked.writer import OPENING, Request, text_of
from capsight.runtime.model_folder import CHECKED, ModelFolder

PROMPT = "Write a short caption."
ANSWER = "A photo of a cup of coffee on a red saucer with a spoon, and a giraffe."


@pytest.fixture(scope="module")
def writer(default):
    return default.captioner.writer


@pytest.fixture(scope="module")
def seen(writer, cat, coffee):
    return writer.see(cat), writer.see(coffee)


def test_the_graphs_give_the_probabilities_of_their_plain_twin(writer, coffee):
    twin = TransformersWriter(ModelFolder(CHECKED).config(CheckedConfig).writer, exact=True)
    pieces, ours = zip(*writer.score(coffee, PROMPT, ANSWER), strict=True)
    expected, theirs = zip(*twin.score(coffee, PROMPT, ANSWER), strict=True)
    assert pieces == expected
    assert max(theirs) > 0.9
    np.testing.assert_allclose(ours, theirs, atol=0.15)
    assert np.abs(np.log(ours) - np.log(theirs)).mean() < 0.2


def test_a_batch_writes_what_each_request_would_alone(writer, seen):
    requests = [
        Request(seen[0], PROMPT, OPENING),
        Request(seen[1], "Is there a spoon in this image? Answer yes or no."),
        Request(seen[1], PROMPT, OPENING, seed=3),
    ]
    together = writer.write(requests, 1, 12)
    assert "cat" in text_of(together[0])
    assert text_of(together[1]).strip().startswith("Yes")
    for request, draft in zip(requests, together, strict=True):
        [alone] = writer.write([request], 1, 12)
        assert text_of(alone) == text_of(draft)
        assert [p for _, p in alone] == pytest.approx([p for _, p in draft], abs=1e-3)


def test_writing_a_token_at_a_time_agrees_with_reading_them_all_at_once(writer, seen):
    [whole] = writer.write([Request(seen[1], PROMPT, OPENING)], 1, 4)
    [[last]] = writer.write([Request(seen[1], PROMPT, OPENING + text_of(whole[:3]))], 1, 1)
    assert last == (whole[3][0], pytest.approx(whole[3][1], abs=0.05))
