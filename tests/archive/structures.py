"""Builds JPEG, PNG and WebP files of the shapes that cameras and editors write."""

import struct
import zlib
from io import BytesIO

from archive.tools import picture
from PIL import ExifTags, Image

XMP_HEADER = b"http://ns.adobe.com/xap/1.0/\0"
VIDEO = b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom" + bytes(range(256))


def packet(properties="", attributes="", padding=0):
    return (
        '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description rdf:about="uuid:1" xmlns:dc="http://purl.org/dc/elements/1.1/" '
        f'xmlns:odd="http://example.org/odd" odd:Note="a&#10;b" {attributes}>{properties}'
        f'</rdf:Description></rdf:RDF></x:xmpmeta>{" " * padding}<?xpacket end="w"?>'
    ).encode()


def array(name, *texts, kind="Bag"):
    language = ' xml:lang="x-default"' * (kind == "Alt")
    items = "".join(f"<rdf:li{language}>{text}</rdf:li>" for text in texts)
    return f"<{name}><rdf:{kind}>{items}</rdf:{kind}></{name}>"


def encoded(form, image=None, **options):
    (image or picture()).save(file := BytesIO(), form, **options)
    return file.getvalue()


def exif(description=None, date=None, maker_note=None, make=None):
    tags, own = Image.Exif(), {0x9003: date, 0x927C: maker_note}
    tags.update({tag: v for tag, v in {0x10E: description, 0x10F: make}.items() if v})
    tags[ExifTags.IFD.Exif] = {0x9000: b"0232"} | {tag: v for tag, v in own.items() if v}
    return tags.tobytes()


def segment(marker, data):
    return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data


def xmp_segment(content):
    return segment(0xE1, XMP_HEADER + content)


def extended_segments(content):
    head = b"http://ns.adobe.com/xmp/extension/\0" + b"A" * 32 + len(content).to_bytes(4)
    starts = reversed(range(0, len(content), 200))
    return [segment(0xE1, head + at.to_bytes(4) + content[at : at + 200]) for at in starts]


def jpeg(*segments, trailer=b"", **options):
    return b"\xff\xd8" + b"".join(segments) + encoded("JPEG", **options)[20:] + trailer


def multi_picture(before, after, images, order="<", **options):
    def index(entries):
        head = b"II*\0" if order == "<" else b"MM\0*"
        tags = (0xB001, 4, 1, len(entries), 0xB002, 7, 16 * len(entries), 38)
        table = b"".join(struct.pack(f"{order}IIII", 0, *entry, 0) for entry in entries)
        return segment(
            0xE2, b"MPF\0" + head + struct.pack(f"{order}IHHHIIHHIII", 8, 2, *tags, 0) + table
        )

    position = size = len(jpeg(*before, index([(0, 0)] * (1 + len(images))), *after, **options))
    entries, base = [(size, 0)], 2 + len(b"".join(before)) + 8
    for image in images:
        entries.append((len(image), position - base))
        position += len(image)
    return jpeg(*before, index(entries), *after, **options) + b"".join(images)


def samsung_trailer():
    block = struct.pack("<HHI", 0, 0xA30, 16) + b"MotionPhoto_Data" + VIDEO
    index = b"SEFH" + struct.pack("<IIHHII", 106, 1, 0, 0xA30, len(block), len(block))
    return block + index + struct.pack("<I", len(index)) + b"SEFT"


def chunk(kind, data):
    return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)


def png(early=(), late=(), trailer=b"", **options):
    plain = encoded("PNG", **options)
    return plain[:33] + b"".join(early) + plain[33:-12] + b"".join(late) + plain[-12:] + trailer


def xmp_chunk(content, compressed=False):
    text = b"\1\0\0\0" + zlib.compress(content) if compressed else bytes(4) + content
    return chunk(b"iTXt", b"XML:com.adobe.xmp\0" + text)


def webp(chunks=(), trailer=b"", **options):
    added = (kind + struct.pack("<I", len(d)) + d + bytes(len(d) % 2) for kind, d in chunks)
    body = encoded("WEBP", **options)[8:] + b"".join(added)
    return b"RIFF" + struct.pack("<I", len(body)) + body + trailer


def random_packet(random):
    words = array("dc:subject", "Mine", "Ünï") * random.randrange(3)
    return packet(words, padding=random.choice([0, 1, 300, 2048])) + b"\0" * random.randrange(2)


def random_jpeg(random):
    parts = [
        segment(0xE1, exif(date="2001:02:03 04:05:06", maker_note=b"Note" * 9)),
        xmp_segment(random_packet(random)),
        b"".join(extended_segments(packet(attributes='odd:Depth="AAAA"'))),
        b"\xff\xff" + segment(0xFE, b"after fill bytes"),
        segment(0xE9, b"\xff\xd9\xff\xe1" + random.randbytes(40)),
    ]
    parts = random.sample(parts, random.randint(0, len(parts)))
    options = {"progressive": random.random() < 0.3, "restart_marker_rows": random.randrange(2)}
    trailer = random.choice([b"", bytes(9), VIDEO, samsung_trailer(), random.randbytes(99)])
    if random.random() < 0.4:
        return jpeg(*parts, trailer=trailer, **options)
    cut, gain_map = random.randint(0, len(parts)), jpeg(xmp_segment(packet()), image=picture(1))
    images = [gain_map, encoded("JPEG", picture(2))][: random.randint(1, 2)]
    return multi_picture(parts[:cut], parts[cut:], images, random.choice("<>"), **options) + trailer


def random_png(random):
    parts = [
        xmp_chunk(random_packet(random), compressed=random.random() < 0.5),
        chunk(b"tEXt", b"parameters\0a prompt"),
        chunk(b"eXIf", exif(date="2001:02:03 04:05:06")[6:]),
        chunk(b"prVt", random.randbytes(31)),
    ]
    parts = random.sample(parts, random.randint(0, len(parts)))
    cut, frames = random.randint(0, len(parts)), [picture(1)] * random.randrange(2)
    trailer = random.randbytes(random.choice([0, 50]))
    return png(parts[:cut], parts[cut:], trailer, save_all=True, append_images=frames)


def random_webp(random):
    image = picture(mode="RGBA")
    image.putalpha(random.choice([255, 99]))
    options = {"xmp": random_packet(random), "exif": exif("hdr"), "append_images": [picture(1)]}
    options = dict(random.sample(sorted(options.items()), random.choice([0, 0, 1, 2, 3])))
    chunks = [(b"ODD ", b"odd")] * (bool(options) and random.randrange(2))
    trailer, lossless = random.randbytes(random.choice([0, 7])), random.random() < 0.5
    return webp(chunks, trailer, image=image, save_all=True, lossless=lossless, **options)
