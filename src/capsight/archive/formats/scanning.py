"""Finds the metadata of any other format, such as HEIC, AVIF, CR3, RAF and GIF, by its marks."""

from collections.abc import Iterator

from capsight.archive.formats import tiff
from capsight.archive.formats.blocks import Blocks, Content

_EXIF_HEADERS = (b"II*\0\x08\0\0\0", b"MM\0*\0\0\0\x08")
_MOST_EXIF_BYTES = 2**20


def blocks(content: Content) -> Blocks:
    starts = (start for header in _EXIF_HEADERS if (start := content.find(header, 0)) >= 0)
    exif = [tiff.values(content[start : start + _MOST_EXIF_BYTES]) for start in starts]
    return Blocks(list(_packets(content)), exif=exif)


def _packets(content: Content) -> Iterator[bytes]:
    opening, closing, end = b"<rdf:RDF", b"</rdf:RDF>", 0
    while (start := content.find(opening, end)) >= 0 and (end := content.find(closing, start)) >= 0:
        yield content[start : end + len(closing)]
