"""The flags of `caption` that a request may give, as form fields beside its photo."""

from typing import Annotated

from fastapi import Depends, Form

from capsight.captioning.pipeline import CaptionOptions, Style


def _options(
    style: Annotated[Style, Form()] = "alt",
    context: Annotated[str, Form()] = "",
    prompt: Annotated[str | None, Form()] = None,
    language: Annotated[str | None, Form(max_length=50)] = None,
    prefix: Annotated[str, Form()] = "",
    keywords: Annotated[bool, Form()] = False,
    count: Annotated[int, Form()] = 1,
    max_words: Annotated[int | None, Form()] = None,
) -> CaptionOptions:
    return CaptionOptions(
        count=count,
        max_words=max_words,
        prefix=prefix,
        keywords=keywords,
        style=style,
        context=context,
        prompt=prompt,
        language=language,
    )


Options = Annotated[CaptionOptions, Depends(_options)]
