import base64
import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

LABELS = {"type": "json_schema", "name": "photoprism_vision_labels_v1", "schema": {}}


@pytest.fixture
def responses(guarded):
    return openai.OpenAI(base_url=f"{guarded}/v1", api_key="sesame", max_retries=0).responses


def asking(*images):
    """As PhotoPrism asks."""
    urls = (
        i if isinstance(i, str) else "data:;base64," + base64.b64encode(i.read_bytes()).decode()
        for i in images
    )
    parts = [{"type": "input_image", "image_url": url, "detail": "low"} for url in urls]
    system = {"role": "system", "content": [{"type": "input_text", "text": "Be brief."}]}
    user = {"role": "user", "content": [{"type": "input_text", "text": "Describe it."}, *parts]}
    return {"model": "any", "input": [system, user], "reasoning": {"effort": "low"}}


def test_captions_come_whole_or_streamed_in_the_forms_that_the_client_declares(responses, photos):
    answer = responses.create(**asking(*photos[:2]))
    Response.model_validate(answer.to_dict())
    cat, coffee = answer.output_text.splitlines()
    assert "cat" in cat
    assert "coffee" in coffee
    events = list(responses.create(**asking(photos[0]), stream=True))
    TypeAdapter(list[ResponseStreamEvent]).validate_python([event.to_dict() for event in events])
    assert [event.delta for event in events if event.type.endswith("delta")] == [cat]
    with responses.stream(**asking(photos[0])) as stream:
        assert stream.get_final_response().output_text == cat


@pytest.mark.parametrize("form", [LABELS, {"type": "json_object"}])
def test_photoprism_gets_labels(responses, photos, form):
    found = json.loads(responses.create(**asking(photos[0]), text={"format": form}).output_text)
    assert {"name": "cat"} in found["labels"]
    assert "cat" in found["caption"]["text"]


def test_what_cannot_be_answered_is_refused_with_the_reason(responses, photos, guarded):
    nsfw = {**LABELS, "schema": {"properties": {"nsfw": {"type": "boolean"}}}}
    for request, reason in [
        ({"model": "any", "input": "Hello"}, "image_url"),
        (asking(*[photos[0]] * 17), "1 to 16"),
        (asking(f"{guarded}/static/page.css"), "fetches nothing"),
        (asking("data:image/png;base64,AAAA"), "cannot be read"),
        (asking(photos[0]) | {"text": {"format": {**LABELS, "name": "mine"}}}, "no schema"),
        (asking(photos[0]) | {"text": {"format": nsfw}}, "safe for work"),
        (asking(*photos) | {"text": {"format": LABELS}}, "one at a time"),
    ]:
        with pytest.raises(openai.BadRequestError, match=reason):
            responses.create(**request)
