"""OpenAI's chat route, for inline images."""

import base64
import json
import secrets
import time
from io import BytesIO
from typing import Any

from fastapi import APIRouter, HTTPException
from fastapi.responses import Response
from pydantic import BaseModel

from capsight.captioning.pipeline import CaptionOptions, Description
from capsight.web.batcher import Batcher
from capsight.web.uploads import on_disk

MODEL, MOST_IMAGES = "capsight", 16
IGNORED = "The prompt was ignored. Only a chat model, as `serve --model`, follows one, for text."


class ImageUrl(BaseModel):
    url: str


class Part(BaseModel):
    text: str | None = None
    image_url: ImageUrl | str | None = None


class ChatMessage(BaseModel):
    role: str = "user"
    content: str | list[Part] | None = None


class Chat(BaseModel):
    messages: list[ChatMessage]
    stream: bool | None = False


def last_images(messages: list[ChatMessage]) -> list[str]:
    for message in reversed(messages):
        parts = message.content if isinstance(message.content, list) else []
        if found := [part.image_url for part in parts if part.image_url]:
            return [image if isinstance(image, str) else image.url for image in found]
    return []


def last_prompt(messages: list[ChatMessage]) -> str:
    """The system's instructions, and the text of the user's last message."""
    system = [message for message in messages if message.role in ("system", "developer")]
    texts: list[str | None] = []
    for message in [*system, *[m for m in messages if m.role == "user"][-1:]]:
        content = message.content
        texts += [part.text for part in content] if isinstance(content, list) else [content]
    return "\n".join(filter(None, texts)).strip()


def with_prompt(prompt: str, is_followed: bool) -> tuple[CaptionOptions, dict[str, str]]:
    """And the reply's further fields. Clients store its text as a caption, so that stays clean."""
    if prompt and not is_followed:
        return CaptionOptions(), {"warning": IGNORED}
    return CaptionOptions(prompt=prompt or None), {}


async def describe_inline(
    batcher: Batcher, urls: list[str], options: CaptionOptions
) -> list[Description]:
    if not 1 <= len(urls) <= MOST_IMAGES:
        raise HTTPException(400, f"Send 1 to {MOST_IMAGES} images, as parts with an `image_url`.")
    said = []
    for url in urls:
        with on_disk(_inline(url)) as photo:
            said.append(await batcher.caption(photo, options))
    return said


def chat_routes(batcher: Batcher) -> APIRouter:
    routes = APIRouter(prefix="/v1")

    @routes.get("/models")
    def models() -> dict[str, Any]:
        listed = {"id": MODEL, "object": "model", "created": 0, "owned_by": MODEL}
        return {"object": "list", "data": [listed]}

    @routes.post("/chat/completions")
    async def complete(chat: Chat) -> Any:
        """Answers with a caption a line, for the images of the last message that has any."""
        options, notes = with_prompt(last_prompt(chat.messages), batcher.follows_prompts)
        said = await describe_inline(batcher, last_images(chat.messages), options)
        return _answer("\n".join(one.caption for one in said), bool(chat.stream), notes)

    return routes


def _inline(url: str) -> BytesIO:
    header, _, content = url.partition(",")
    if not (header.startswith("data:") and header.endswith(";base64")):
        raise HTTPException(400, "This server fetches nothing. Send data:image/jpeg;base64,...")
    try:
        return BytesIO(base64.b64decode(content))
    except ValueError as error:
        raise HTTPException(400, f"The image is not valid base64: {error}") from error


def _answer(text: str, stream: bool, notes: dict[str, str]) -> Any:
    head = {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "created": int(time.time()),
        "model": MODEL,
        **notes,
    }
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "delta" if stream else "message": message, "finish_reason": "stop"}
    if stream:
        chunk = json.dumps({**head, "object": "chat.completion.chunk", "choices": [choice]})
        return Response(f"data: {chunk}\n\ndata: [DONE]\n\n", media_type="text/event-stream")
    # Nothing is metered, but clients read these.
    usage = dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), 0)
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
