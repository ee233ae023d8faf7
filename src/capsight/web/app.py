"""Puts the routes, the guard and the page together."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from threading import Lock

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from capsight.capsules.classifier import CapsuleRuntime
from capsight.captioning import occlusion
from capsight.captioning.pipeline import Pipeline
from capsight.errors import CapsightError, PhotoError, WriterError
from capsight.web.batcher import Batcher
from capsight.web.capsules import capsule_routes
from capsight.web.chat import chat_routes
from capsight.web.guards import Guard, Limits, refusal
from capsight.web.options import Options
from capsight.web.uploads import Upload

STATIC = Path(__file__).parent / "static"
PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"


class Caption(BaseModel):
    caption: str
    confidence: float
    alternatives: list[str] | None = None
    keywords: list[str] | None = None
    text: str | None = None
    doubts: list[str] | None = None


class Looks(BaseModel):
    caption: str
    words: list[str]
    maps: list[list[list[float]]]  # For each word, rows of cells from 0 to 1.


def build_app(
    pipeline: Pipeline, classifier: Callable[[], CapsuleRuntime], limits: Limits
) -> FastAPI:
    # FastAPI's own docs page would load its scripts from another host.
    app: FastAPI = FastAPIOffline(title="Capsight", version=version("capsight"), redoc_url=None)
    batcher, explaining = Batcher(pipeline), Lock()

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.post("/caption", response_model_exclude_none=True)
    async def caption(photo: Upload, options: Options) -> Caption:
        return Caption.model_validate(await batcher.caption(photo, options), from_attributes=True)

    @app.post("/explain")
    def explain(photo: Upload) -> Looks:
        """Where the model looked for each word. It costs as much as two dozen captions."""
        with explaining:
            found = occlusion.explain(pipeline.captioner, pipeline.read(photo))
        return Looks(caption=found.caption, words=found.words, maps=found.maps.tolist())

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(STATIC / "index.html", headers={"Content-Security-Policy": PAGE_POLICY})

    app.include_router(capsule_routes(classifier))
    app.include_router(chat_routes(batcher))
    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_middleware(Guard, limits)
    for kind in (CapsightError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    return app


async def _refuse(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return refusal(422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}")
    if isinstance(error, WriterError):
        return refusal(502, str(error))
    cause = "The photo cannot be read: " if isinstance(error, PhotoError) else ""
    return refusal(400, f"{cause}{error}")
