"""A model behind an OpenAI-compatible server that the user runs: Ollama, llama.cpp, vLLM."""

import base64
import json
import math
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from io import BytesIO
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import unquote, urldefrag, urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, build_opener
from urllib.request import Request as HttpRequest

from PIL.Image import Image
from pydantic import BaseModel, Field, ValidationError

from capsight.captioning.checked.writer import OPENING, TEMPERATURE, Draft, Request, text_of
from capsight.errors import CapsightError, PhotoError

KEY, TIMEOUT = "CAPSIGHT_SERVER_KEY", "CAPSIGHT_SERVER_TIMEOUT"
DEFAULT_TIMEOUT, PAUSES, AT_ONCE = 120, (1, 4), 2  # Seconds; before each further try.
LARGEST_SIDE, LONGEST_ANSWER = 1024, 10**7  # Pixels; bytes.
Answer = TypeVar("Answer", bound=BaseModel)


class _Model(BaseModel):
    id: str


class _Models(BaseModel):
    data: list[_Model] = Field(min_length=1)


class _Token(BaseModel):
    token: str
    logprob: float


class _Tokens(BaseModel):
    content: list[_Token] | None = None


class _Message(BaseModel):
    content: str = Field(min_length=1)


class _Choice(BaseModel):
    message: _Message
    logprobs: _Tokens | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class _NoRedirects(HTTPRedirectHandler):
    """The photos and the key go to the address that the user gave, and to no other."""

    def redirect_request(self, *_: Any) -> None:
        return None


class ServerWriter:
    translates = True

    def __init__(self, url: str) -> None:
        """`url` is the API's root. `#name` at its end picks one of several models."""
        address, name = urldefrag(url)
        self._root = address.rstrip("/").removesuffix("/chat/completions")
        self._root += "" if urlsplit(self._root).path else "/v1"
        self._opener = build_opener(_NoRedirects, ProxyHandler({}))
        try:
            self._timeout = float(os.environ.get(TIMEOUT) or DEFAULT_TIMEOUT)
            names = [model.id for model in self._send("models", None, _Models).data]
        except (OSError, ValueError, HTTPException) as error:
            raise CapsightError(
                f"{self._root} does not answer as an OpenAI-compatible server: {_cause(error)}. "
                f"Start it, and set {KEY} if it needs a key."
            ) from error
        if not name and len(names) > 1:
            raise CapsightError(
                f"{self._root} has several models: {', '.join(names)}. "
                f"Name one, as in --model '{self._root}#{names[0]}'."
            )
        self._model = unquote(name) or names[0]

    def see(self, image: Image) -> str:
        (small := image.copy()).thumbnail((LARGEST_SIDE, LARGEST_SIDE))
        small.save(jpeg := BytesIO(), "JPEG", quality=92, comment=b"")
        return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"

    def write(
        self, requests: Sequence[Request], sentences: int, most_tokens: int
    ) -> list[Draft | PhotoError]:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            return list(pool.map(lambda request: self._draft(request, most_tokens), requests))

    def score(self, image: Image, prompt: str, answer: str) -> Draft:
        raise CapsightError("A server cannot say where it looked. Give a model that runs here.")

    def _draft(self, request: Request, most_tokens: int) -> Draft | PhotoError:
        image, prompt = request.image, request.prompt
        # The API has no way to continue an answer, so the model is asked to repeat the lead.
        prompt += f'\nBegin with the words "{request.lead}".' if request.lead else ""
        parts = [
            {"type": "image_url", "image_url": {"url": image}},
            {"type": "text", "text": prompt},
        ]
        body = {
            "model": self._model,
            "messages": [{"role": "user", "content": parts}],
            "max_tokens": most_tokens + len(request.lead) // 3,
            "temperature": TEMPERATURE if request.seed else 0,
            "seed": request.seed,
            "logprobs": True,
        }
        pauses = list(PAUSES)
        while True:
            try:
                choice = self._send("chat/completions", body, _Completion).choices[0]
                return _after(request.lead, _tokens_of(choice))
            except (OSError, ValueError, HTTPException) as error:
                refused = isinstance(error, HTTPError) and error.code < 500 and error.code != 429
                if refused or not pauses:
                    return PhotoError(f"{self._root} wrote no caption: {_cause(error)}")
            time.sleep(pauses.pop(0))

    def _send(self, route: str, body: object, shape: type[Answer]) -> Answer:
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {key}"} if (key := os.environ.get(KEY)) else {}
        content = None if body is None else json.dumps(body).encode()
        request = HttpRequest(f"{self._root}/{route}", content, headers)
        with self._opener.open(request, timeout=self._timeout) as response:
            return shape.model_validate_json(response.read(LONGEST_ANSWER))


def _tokens_of(choice: _Choice) -> Draft:
    text, tokens = choice.message.content, choice.logprobs and choice.logprobs.content
    draft = [(token.token, math.exp(min(0, token.logprob))) for token in tokens or []]
    return draft if text_of(draft).strip() == text.strip() else [(text, 1)]


def _after(lead: str, draft: Draft) -> Draft:
    """What follows the lead. If the model began in another way, only a free opening is of use."""
    letters = [(letter, chance) for piece, chance in draft for letter in piece]
    start = text_of(letters).lower().find(lead.lower())
    return letters[start + len(lead) :] if start >= 0 else draft if lead == OPENING else []


def _cause(error: Exception) -> str:
    if isinstance(error, HTTPError):
        said = " ".join(error.read(200).decode(errors="replace").split())
        return f"status {error.code} {said}".strip()
    if isinstance(error, ValidationError):
        return "its answer is not in OpenAI's form"
    return str(getattr(error, "reason", error))
