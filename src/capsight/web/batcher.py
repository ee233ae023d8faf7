"""Gathers the photos of concurrent requests into batches."""

import asyncio
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from capsight.captioning.pipeline import BATCH, CaptionOptions, Description, Pipeline
from capsight.errors import PhotoError

Job = tuple[Path, Future[Description]]


class Batcher:
    """Takes whatever is waiting, so a lone request waits for nothing. `Guard` bounds the queue."""

    def __init__(self, pipeline: Pipeline, private_text: bool) -> None:
        self._private_text = private_text  # The server's owner decides that, and no request.
        self._pipeline, self._waiting = pipeline, SimpleQueue[tuple[CaptionOptions, Job]]()
        self.follows_prompts = pipeline.follows_prompts
        Thread(target=self._work, daemon=True).start()

    async def caption(self, photo: Path, options: CaptionOptions) -> Description:
        options = replace(options, private_text=self._private_text)
        self._waiting.put((options, (photo, answer := Future[Description]())))
        return await asyncio.wrap_future(answer)

    def _work(self) -> None:
        while True:
            taken = [self._waiting.get()]
            taken += (self._waiting.get() for _ in range(min(BATCH - 1, self._waiting.qsize())))
            alike: dict[CaptionOptions, list[Job]] = defaultdict(list)
            for options, (photo, answer) in taken:
                if answer.set_running_or_notify_cancel():
                    alike[options].append((photo, answer))
            for options, jobs in alike.items():
                self._answer(jobs, options)

    def _answer(self, jobs: list[Job], options: CaptionOptions) -> None:
        try:
            results = self._pipeline.describe((photo for photo, _ in jobs), options)
            for (_, answer), (_, said) in zip(jobs, results, strict=True):
                if isinstance(said, PhotoError):
                    answer.set_exception(said)
                else:
                    answer.set_result(said)
        except Exception as error:  # No request may wait for ever, and the thread must go on.
            for _, answer in jobs:
                if not answer.done():
                    answer.set_exception(error)
