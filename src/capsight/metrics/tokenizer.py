"""Captions as the words that published scores count: Penn Treebank tokens, without punctuation."""

import re

# Scripts written without spaces (Thai, Lao, Myanmar, Khmer, kana, Han) count a character a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
# Combining accents, and the vowel marks of Hebrew, Arabic and the Indic scripts, are not `\w`.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_ALNUM = rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])"
_PART = rf"(?:[dlo]'(?={_ALNUM}{{2}}))?{_ALNUM}+"
_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|st|mt|ft|jr|sr|ave|blvd|rd|etc|vs|inc|co|corp|ltd|bros|dept|sq|"
    "jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec|lt|sgt|capt|gen|rev|calif|va|ct|ky"
)
_TOKEN = re.compile(
    rf"""
      [a-z]+(?=\ |$)                                  # The common case comes first, for speed.
    | [a-z]+?(?=n't\b) | n't\b | '(?:s|m|d|re|ve|ll|em|till?|cause|[2-9]0s)\b | 'n(?:'|\b)
    | '\d\d(?=\s|$)
    | [a-z](?:\.[a-z])+\.(?![a-z]) | [a-z]\.(?=\s|$) | (?:{_ABBREVIATIONS})\.(?![a-z])
    | [a-z]+\.(?=[,;:])
    | [a-z]+(?:[.,][a-z\d]*)+(?:-[a-z\d]+)+
    | [a-z][a-z\d]*(?:[.!?][a-z][a-z\d]*)+            # Sentences run together stay one word.
    | [a-z]+[aeiouy]'[aeiou][a-z]*                    # ma'am
    | \d+(?:[.,]\d+)+(?:-{_ALNUM}+)+
    | [-+]?\d*(?:[.:,]\d+)+ | [-+]\d+
    | {_PART}(?:[-_/]{_PART})*
    | [@\#][a-z]+ | [?!]{{2,}} | \*+ | _+
    | \S
    """,
    re.VERBOSE,
)
_JOINED_CAPITALS = re.compile(r"\b([A-Z]+)&([A-Z]+)")
_TWO_WORDS = re.compile(r"\b(can(?=not\b)|gon(?=na\b)|wan(?=na\b)|got(?=ta\b))")
_PUNCTUATION = frozenset("\"'`.?!,:;-–—…“”‘«»。、，！？：；「」،؟؛।")
BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_AMPERSAND = "\u02ae"  # A letter that stands in for the & of AT&T, which stays one word.


def tokenize(caption: str) -> list[str]:
    if "&" in caption:
        caption = _JOINED_CAPITALS.sub(rf"\1{_AMPERSAND}\2", caption.replace("&amp;", "&"))
    text = _TWO_WORDS.sub(r"\1 ", caption.lower().replace("’", "'"))
    return [
        BRACKETS.get(token) or token.replace(_AMPERSAND, "&")
        for token in _TOKEN.findall(text)
        if token not in _PUNCTUATION
    ]
