"""Gathers the photos of concurrent requests into batches."""

import asyncio
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from capsight.captioning.pipeline import BATCH, CaptionOptions, CaptionResult, Pipeline
from capsight.errors import PhotoError

Job = tuple[Path, Future[CaptionResult]]


class Batcher:
    """Takes whatever is waiting, so a lone request waits for nothing. `Guard` bounds the queue."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._waiting = pipeline, SimpleQueue[Job]()
        Thread(target=self._work, daemon=True).start()

    async def caption(self, photo: Path) -> CaptionResult:
        self._waiting.put((photo, answer := Future[CaptionResult]()))
        result = await asyncio.wrap_future(answer)
        if result.error:
            raise PhotoError(result.error)
        return result

    def _work(self) -> None:
        while True:
            jobs = [self._waiting.get()]
            jobs += (self._waiting.get() for _ in range(min(BATCH - 1, self._waiting.qsize())))
            self._answer([job for job in jobs if job[1].set_running_or_notify_cancel()])

    def _answer(self, jobs: list[Job]) -> None:
        try:
            results = self._pipeline.run((photo for photo, _ in jobs), CaptionOptions())
            for (_, answer), result in zip(jobs, results, strict=True):
                answer.set_result(result)
        except Exception as error:  # No request may wait for ever, and the thread must go on.
            for _, answer in jobs:
                if not answer.done():
                    answer.set_exception(error)
