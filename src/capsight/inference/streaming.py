"""Takes any number of photos through a model, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np
from PIL import Image

from capsight.errors import PhotoError
from capsight.inference.preprocessing import Pixels
from capsight.io.images import Photo

Source = TypeVar("Source")
Result = TypeVar("Result")
READER_THREADS = 4


def in_threads(
    job: Callable[[Source], Result], sources: Iterable[Source], threads: int, ahead: int
) -> Iterator[tuple[Source, Result | PhotoError]]:
    """Each source with its result or its error. At most `ahead` are begun before their turn."""

    def attempt(source: Source) -> tuple[Source, Result | PhotoError]:
        try:
            return source, job(source)
        except PhotoError as error:
            return source, error

    remaining, pool = iter(sources), ThreadPoolExecutor(threads)
    pending: deque[Future[tuple[Source, Result | PhotoError]]] = deque()
    try:
        while True:
            pending += (pool.submit(attempt, s) for s in islice(remaining, ahead - len(pending)))
            if not pending:
                return
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_batches(
    photos: Iterable[Source], read: Callable[[Source], Pixels], size: int
) -> Iterator[list[tuple[Source, Pixels | PhotoError]]]:
    """Threads read one batch ahead."""
    stream = in_threads(read, photos, READER_THREADS, ahead=size + 1)
    while batch := list(islice(stream, size)):
        yield batch


def apply_in_batches(
    photos: Iterable[Photo],
    read: Callable[[Photo], Pixels],
    model: Callable[[Pixels], Iterable[Result]],
    size: int,
) -> Iterator[tuple[str | None, Result | PhotoError]]:
    """Each photo's path, if it has one, with the model's result or the reason for none."""
    for batch in read_batches(photos, read, size):
        readable = [pixels for _, pixels in batch if not isinstance(pixels, PhotoError)]
        results = iter(model(np.stack(readable)) if readable else [])
        for photo, pixels in batch:
            yield _path_of(photo), pixels if isinstance(pixels, PhotoError) else next(results)


def apply_in_threads(
    photos: Iterable[Photo],
    read: Callable[[Photo], Pixels],
    model: Callable[[Pixels], Iterable[Result]],
    threads: int,
) -> Iterator[tuple[str | None, Result | PhotoError]]:
    """As `apply_in_batches`, with a photo a thread: no core waits for another."""

    def job(photo: Photo) -> Result:
        [result] = model(read(photo)[None])
        return result

    for photo, result in in_threads(job, photos, threads, ahead=4 * threads):
        yield _path_of(photo), result


def _path_of(photo: Photo) -> str | None:
    return None if isinstance(photo, Image.Image) else os.fspath(photo)
