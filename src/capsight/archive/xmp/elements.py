"""XML as a tree whose elements know where their bytes lie, so that one can change alone."""

import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

from capsight.archive.formats.blocks import Unsupported
from capsight.archive.xmp.properties import NAMESPACES

MOST_DEPTH = 100
_ATTRIBUTE = re.compile(rb"""\s+([^\s=/>]+)\s*=\s*(?:"[^"]*"|'[^']*')""")


@dataclass
class Element:
    tag: str
    attributes: dict[str, str]
    prefixes: ChainMap[str, str]  # Those in scope, with their namespaces.
    start: int
    attribute_spans: dict[str, tuple[int, int]]
    attributes_end: int
    content_start: int
    content_end: int = 0
    end: int = 0
    texts: list[str] = field(default_factory=list)
    children: list["Element"] = field(default_factory=list)

    def expand(self, name: str) -> tuple[str, str]:
        """A name's namespace and local part. Some programs declare no usual prefix."""
        prefix, _, local = name.rpartition(":")
        return self.prefixes.get(prefix, NAMESPACES.get(prefix, prefix)), local

    def is_rdf(self, *names: str) -> bool:
        namespace, local = self.expand(self.tag)
        return namespace == NAMESPACES["rdf"] and local in names

    @property
    def is_empty_tag(self) -> bool:
        return self.end == self.content_start

    def walk(self) -> Iterator["Element"]:
        yield self
        for child in self.children:
            yield from child.walk()


def parse(xml: bytes) -> Element:
    """The root of UTF-8 XML. What follows it is ignored: packets end in all kinds of bytes."""
    skipped = max(xml.find(b"<"), 0)
    parser = expat.ParserCreate("utf-8")
    roots: list[Element] = []
    stack: list[Element] = []

    def on_start(tag: str, attributes: dict[str, str]) -> None:
        if len(stack) == MOST_DEPTH:
            raise Unsupported(f"its XMP is nested more than {MOST_DEPTH} deep")
        outer = stack[-1].prefixes if stack else ChainMap()
        element = _opened(xml, skipped + parser.CurrentByteIndex, tag, attributes, outer)
        (stack[-1].children if stack else roots).append(element)
        stack.append(element)

    def on_end(_: str) -> None:
        element = stack.pop()
        if xml.endswith(b"/>", 0, element.content_start):
            element.content_end = element.end = element.content_start
        else:
            element.content_end = skipped + parser.CurrentByteIndex
            element.end = xml.index(b">", element.content_end) + 1

    def on_doctype(*_: object) -> None:
        raise Unsupported("its XMP has a document type, which XMP forbids")

    parser.StartElementHandler, parser.EndElementHandler = on_start, on_end
    parser.CharacterDataHandler = lambda text: stack[-1].texts.append(text)
    parser.StartDoctypeDeclHandler, parser.buffer_text = on_doctype, True
    try:
        parser.Parse(xml[skipped:], True)
    except expat.ExpatError as error:
        if stack or not roots:
            raise Unsupported(f"its XMP is damaged ({error})") from error
    return roots[0]


def _opened(
    xml: bytes, start: int, tag: str, attributes: dict[str, str], outer: ChainMap[str, str]
) -> Element:
    """Expat has checked the start tag, but does not say where its attributes lie."""
    position, spans = start + 1 + len(tag.encode()), {}
    while match := _ATTRIBUTE.match(xml, position):
        spans[match[1].decode()], position = match.span(), match.end()
    declared = {n[6:]: value for n, value in attributes.items() if n.partition(":")[0] == "xmlns"}
    prefixes = outer.new_child(declared) if declared else outer
    return Element(tag, attributes, prefixes, start, spans, position, xml.index(b">", position) + 1)
