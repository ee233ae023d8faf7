"""Keywords, which galleries keep in three lists.

Immich reads only the first that it finds of digiKam's, Lightroom's and IPTC's. So each list that
is written gets a person's keywords from all the others.
"""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from capsight.archive.xmp.holdings import Holdings
from capsight.archive.xmp.packet import Packet
from capsight.archive.xmp.properties import Item, Property, Values

Levels: TypeAlias = tuple[str, ...]  # Such as ("Places", "Rome").
_SEPARATORS = {Property.TAGS_LIST: "/", Property.HIERARCHICAL_SUBJECT: "|", Property.SUBJECT: ""}


def keyword_values(held: Holdings, target: Packet, keywords: Sequence[str]) -> Values:
    """The lists with `keywords` in place of those that Capsight added before."""
    earlier = {_key((word,)) for word in held.texts(Property.OUR_KEYWORDS)}
    found = [_levels(text, mark) for name, mark in _SEPARATORS.items() for text in held.texts(name)]
    found += [(word,) for word in held.older_keywords]
    found = [levels for levels in found if _key(levels) not in earlier]
    theirs = _distinct(found)
    ours = _distinct([*theirs, *((word,) for word in keywords)])[len(theirs) :]
    dropped = earlier - set(map(_key, ours))
    values = {
        Property.OUR_KEYWORDS: [Item(word) for (word,) in ours],
        Property.TAGGED: [Item("True")],
    }
    for name, mark in _SEPARATORS.items():
        kept = [i for i in target[name] if _key(_levels(i.text, mark)) not in dropped]
        present = {_key(_levels(item.text, mark)) for item in kept}
        wanted = [*theirs, *ours] if mark else [levels[-1:] for levels in [*found, *ours]]
        new = {_key(levels): levels for levels in wanted if _key(levels) not in present}
        values[name] = [*kept, *(Item(_text(levels, mark)) for levels in new.values())]
    return values


def _distinct(keywords: Iterable[Levels]) -> list[Levels]:
    """Without repeats, and without a flat keyword that an earlier one has as a level."""
    found, seen = [], set()
    for levels in keywords:
        if (key := _key(levels)) not in seen:
            found.append(levels)
            seen |= {key, *((level,) for level in key)}
    return found


def _levels(text: str, separator: str) -> Levels:
    return tuple(text.split(separator)) if separator else (text,)


def _text(levels: Levels, separator: str) -> str:
    """A separator inside a level becomes the other one, as in Immich."""
    if not separator:
        return levels[0]
    other = "|" if separator == "/" else "/"
    return separator.join(level.replace(separator, other) for level in levels)


def _key(levels: Levels) -> Levels:
    return tuple(level.strip().casefold().replace("|", "/") for level in levels)
