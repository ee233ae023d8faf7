"""Fits the few weights that need real photos: what is present, and the confidence."""

from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from capsight.metrics.objects import named
from capsight.metrics.scores import Scorer

GOOD_CIDER = 80


def with_settings(model, **changes):
    grounding = model.config.grounding.model_copy(update=changes)
    return replace(model, config=model.config.model_copy(update={"grounding": grounding}))


def logistic_weights(columns, outcomes):
    fit = LogisticRegression(C=100, max_iter=1000).fit(columns, outcomes)
    return tuple(round(float(weight), 3) for weight in (*fit.coef_[0], *fit.intercept_))


def with_presence(model, photos):
    sight, things = model.writer().see(photos.features[:]), model.knowledge.things
    present = np.zeros(sight.votes.shape, bool)
    for row, captions in zip(present, photos.captions, strict=True):
        row[things.named_by(model.vocabulary.encode(" ".join(captions).lower()))] = True
    plausible = (sight.votes > -2) & things.objects  # The rest are hardly ever written.
    columns = np.column_stack([sight.votes[plausible], sight.probed[plausible]])
    return with_settings(model, presence=logistic_weights(columns, present[plausible]))


def calibrated(model, photos):
    """The confidence becomes the chance of a good CIDEr with no object that the references lack."""
    model = with_presence(model, photos)
    judge, found = model.writer().candidates(photos.features[:], model.config.search)
    captions = [model.vocabulary.sentence(ranked[0].hypothesis.tokens) for ranked in found]
    true = [
        named(c) <= named(" . ".join(r)) for c, r in zip(captions, photos.captions, strict=True)
    ]
    good = (Scorer(photos.captions)(captions).photo_ciders() >= GOOD_CIDER) & true
    signs = [judge.signs(photo, ranked[0]) for photo, ranked in enumerate(found)]
    return with_settings(model, confidence=logistic_weights(signs, good))
