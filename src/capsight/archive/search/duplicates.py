"""Groups copies and near copies.

Embeddings propose pairs, but cannot decide: two strangers on surfboards are nearer than a photo
and its half-size copy. So the thumbnails must match too, and a document's text.

Shapes: N images, D SigLIP's width.
"""

from collections import defaultdict
from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from capsight.archive.search.catalogue import Catalogue, Places
from capsight.archive.search.features import MUCH_TEXT, THUMBNAIL
from capsight.archive.search.space import space
from capsight.archive.search.terms import asked
from capsight.progress import progress_bar
from capsight.vision.embeddings import unit

# The least cosine and the least correlation of thumbnails' detail, for each kind of pair.
COPY, REFRAMED, SAME_SCENE = (0.7, 0.95), (0.82, 0.7), 0.975
BURST, BURST_SECONDS, SHARED_TERMS = 0.9, 5, 0.75
ROUGH_COPY = 0.88  # The correlation of whole thumbnails from which their detail is compared.
ZOOMS = (1.0, 0.92, 0.84, 0.76)
NEIGHBOURS = 6  # Tried for each image. A large group is joined through its members.
ALL_PAIRS, CELLS_EACH, _BLOCK = 10_000, 3, 1000


def duplicate_groups(photos: Catalogue) -> list[list[str]]:
    _, distinct, image_of = np.unique(photos.images, return_index=True, return_inverse=True)
    proposed = sorted({pair for cell in _cells(photos, distinct) for pair in _near(photos, cell)})
    pairs = []
    with progress_bar("Comparing", len(proposed), "pair") as bar:
        for one, other in proposed:
            if _are_alike(_Image(photos, one), _Image(photos, other)):
                pairs.append(image_of[[one, other]])
            bar.update()
    links = coo_array((np.ones(len(pairs)), np.reshape(pairs, (-1, 2)).T), [len(distinct)] * 2)
    labels = connected_components(links, directed=False)[1][image_of] if len(photos) else image_of
    groups = defaultdict(list)
    for place in np.flatnonzero(np.bincount(labels)[labels] > 1):
        if path := photos.path(int(place)):
            groups[labels[place]].append((-path.stat().st_size, len(path.name), str(path)))
    return sorted([path for *_, path in sorted(group)] for group in groups.values() if group[1:])


def _cells(photos: Catalogue, places: Places) -> list[Places]:
    """Overlapping sets in which near images meet, so that the work grows as N^1.5 and not N²."""
    if len(places) <= ALL_PAIRS:
        return [places]
    chosen = np.random.default_rng(0).permutation(places)[: 3 * int(len(places) ** 0.5)]
    centres, nearest = unit(photos.embeddings(chosen) - space().mean), []
    for start in range(0, len(places), _BLOCK):
        cosines = (photos.embeddings(places[start : start + _BLOCK]) - space().mean) @ centres.T
        nearest.append(np.argpartition(cosines, -CELLS_EACH)[:, -CELLS_EACH:].flatten())
    cell_of = np.concatenate(nearest)
    members = np.repeat(places, CELLS_EACH)[np.argsort(cell_of, kind="stable")]
    return np.split(members, np.cumsum(np.bincount(cell_of))[:-1])


def _near(photos: Catalogue, places: Places) -> Iterator[tuple[int, int]]:
    """Each image with its nearest among the earlier ones, as far as a quick look leaves a doubt."""
    embeddings = photos.embeddings(places)
    greys = photos.features(places, "thumbnail", "u1", THUMBNAIL**2)
    greys = unit(greys - greys.mean(1, np.float32, keepdims=True))
    for start in range(0, len(places), _BLOCK):
        rows = slice(start, start + _BLOCK)
        cosines = np.tril(embeddings[rows] @ embeddings[: rows.stop].T, start - 1)
        # A poor copy is further than many a look-alike, but its thumbnail is all but equal.
        correlations = (cosines >= COPY[0]) * (greys[rows] @ greys[: rows.stop].T)
        for likeness, least in ((cosines, REFRAMED[0]), (correlations, ROUGH_COPY)):
            count = min(NEIGHBOURS, likeness.shape[1])
            nearest = np.argpartition(likeness, -count)[:, -count:]
            row, column = np.nonzero(np.take_along_axis(likeness, nearest, 1) >= least)
            yield from zip(places[nearest[row, column]].tolist(), places[rows][row], strict=True)


class _Image:
    def __init__(self, photos: Catalogue, place: int) -> None:
        [(embedding, thumbnail, self.text, is_dated)] = photos.database.rows(
            "SELECT embedding, thumbnail, text, is_dated FROM photos JOIN features USING (image) "
            "WHERE id = ?",
            int(photos.ids[place]),
        )
        self.embedding = np.frombuffer(embedding, "<f2").astype(np.float32)
        self.grey = np.frombuffer(thumbnail, np.uint8).reshape(THUMBNAIL, -1).astype(np.float32)
        self.taken = photos.taken[place] if is_dated else np.nan

    def detail(self, zoom: float = 1) -> NDArray[np.float32]:
        """Twice as fine, to match between pixels. A bright sky over dark land is in any photo."""
        side = round(2 * THUMBNAIL * zoom)
        grey = cv2.resize(self.grey, (side, side), interpolation=cv2.INTER_CUBIC)
        return grey - cv2.GaussianBlur(grey, (0, 0), 3)


def _are_alike(one: _Image, other: _Image) -> bool:
    cosine = float(one.embedding @ other.embedding)
    is_document = min(space().text_score(image.embedding) for image in (one, other)) >= MUCH_TEXT
    if is_document and _differ(set(asked(one.text)), set(asked(other.text))):
        return False
    is_burst = cosine >= BURST and abs(one.taken - other.taken) <= BURST_SECONDS
    if not is_document and (cosine >= SAME_SCENE or is_burst):
        return True
    if unit(one.detail().ravel()) @ unit(other.detail().ravel()) >= COPY[1]:
        return True
    return cosine >= REFRAMED[0] and max(_fit(one, other), _fit(other, one)) >= REFRAMED[1]


def _differ(one: set[str], other: set[str]) -> bool:
    """Two invoices may differ in a figure alone, so a copy whose figures are misread is missed."""
    own_figures = (any(t.isdigit() for t in terms) for terms in (one - other, other - one))
    return all(own_figures) or len(one & other) < SHARED_TERMS * min(len(one), len(other))


def _fit(part: _Image, whole: _Image) -> float:
    """The best correlation of one image's middle with any place in the other."""
    target, fits = whole.detail(), []
    for zoom in ZOOMS:
        detail = part.detail(zoom)
        margin = len(detail) // 8
        middle = detail[margin:-margin, margin:-margin]
        if middle.std() > 0.5:  # A flat one correlates with anything.
            fits.append(cv2.matchTemplate(target, middle, cv2.TM_CCOEFF_NORMED).max())
    return float(max(fits, default=0))
