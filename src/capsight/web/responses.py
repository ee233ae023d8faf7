"""OpenAI's Responses route, for inline images. The text of the input is ignored."""

import json
import secrets
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, HTTPException
from fastapi.responses import Response
from pydantic import BaseModel, Field

from capsight.captioning.pipeline import Description
from capsight.web.batcher import Batcher
from capsight.web.chat import (
    MODEL,
    ChatMessage,
    describe_inline,
    last_images,
    last_prompt,
    with_prompt,
)


class TextFormat(BaseModel):
    type: str = "text"
    name: str = ""
    json_schema: Any = Field(None, alias="schema")

    def wants_json(self) -> bool:
        """Of schemas, only PhotoPrism's can be met."""
        if self.type == "json_schema" and not self.name.startswith("photoprism_vision"):
            raise HTTPException(400, "This server follows no schema. Ask for text or json_object.")
        if "nsfw" in json.dumps(self.json_schema):  # Silence would be taken for "safe".
            raise HTTPException(400, "Capsight does not judge whether an image is safe for work.")
        return self.type != "text"


class TextOptions(BaseModel):
    format: TextFormat | None = None


class ResponseRequest(BaseModel):
    input: str | list[ChatMessage]
    instructions: str | None = None
    text: TextOptions | None = None
    stream: bool | None = False


def response_routes(batcher: Batcher) -> APIRouter:
    routes = APIRouter(prefix="/v1")

    @routes.post("/responses")
    async def respond(request: ResponseRequest) -> Any:
        """Answers with a caption a line, or with one image's caption and labels as JSON."""
        as_json = bool(request.text and request.text.format and request.text.format.wants_json())
        urls = last_images(messages := [] if isinstance(request.input, str) else request.input)
        if as_json and len(urls) > 1:
            raise HTTPException(400, "JSON describes one image. Send them one at a time.")
        prompt = last_prompt([ChatMessage(role="system", content=request.instructions), *messages])
        options, notes = with_prompt(prompt, batcher.follows_prompts and not as_json)
        said = await describe_inline(batcher, urls, replace(options, keywords=as_json))
        response = _response(_as_json(said[0]) if as_json else "\n".join(s.caption for s in said))
        response |= notes
        if not request.stream:
            return response
        events = (
            f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': n, **fields})}\n\n"
            for n, (kind, fields) in enumerate(_events(response))
        )
        return Response("".join(events), media_type="text/event-stream")

    return routes


def _as_json(said: Description) -> str:
    """As PhotoPrism reads it. A keyword has no score of its own, so none is given."""
    caption = {"text": said.caption, "confidence": said.confidence}
    return json.dumps({"caption": caption, "labels": [{"name": k} for k in said.keywords or ()]})


def _response(text: str) -> dict[str, Any]:
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    message = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant"}
    return {
        "id": f"resp_{secrets.token_hex(12)}",
        "object": "response",
        "created_at": int(time.time()),
        "model": MODEL,
        "status": "completed",
        "error": None,
        "output": [{**message, "status": "completed", "content": [part]}],
        "parallel_tool_calls": False,
        "tool_choice": "none",
        "tools": [],
        "usage": {  # Nothing is metered, but clients read these.
            **dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0),
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _events(response: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Clients build the answer up from these, so each step must be there."""
    [message] = response["output"]
    [part] = message["content"]
    begun: dict[str, Any] = {**response, "status": "in_progress", "output": [], "usage": None}
    place = {"item_id": message["id"], "output_index": 0, "content_index": 0}
    empty = {**message, "status": "in_progress", "content": []}
    yield "response.created", {"response": begun}
    yield "response.in_progress", {"response": begun}
    yield "response.output_item.added", {"output_index": 0, "item": empty}
    yield "response.content_part.added", {**place, "part": {**part, "text": ""}}
    yield "response.output_text.delta", {**place, "delta": part["text"], "logprobs": []}
    yield "response.output_text.done", {**place, "text": part["text"], "logprobs": []}
    yield "response.content_part.done", {**place, "part": part}
    yield "response.output_item.done", {"output_index": 0, "item": message}
    yield "response.completed", {"response": response}
