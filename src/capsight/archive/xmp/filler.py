"""Tells what a camera or an editor leaves as a description from a person's words."""

import re
from collections.abc import Collection

_MAKERS = (
    "AGFA(PHOTO)?|BENQ|CANON|CASIO|EPSON|FUJI(FILM)?|GE|HP|JVC|KODAK|KONICA|KYOCERA|LEICA|LG"
    "|(KONICA )?MINOLTA|NIKON|OLYMPUS|PANASONIC|PENTAX|POLAROID|PRAKTICA|RICOH|ROLLEI|SAMSUNG"
    "|SANYO|SONY|TOSHIBA|VIVITAR"
)
_MODEL = r"( [A-Z-]*\d[\w-]*)*"
_PRODUCT = "DIGITAL ?(STILL ?)?CAMERA|CAMERA( PICTURES?)?|DIGITAL (IMAGE|PHOTO)|DSC|CSC|TECHWIN"
# Huawei and Honor name the shooting mode, alone or joined by "_".
_MODE = (
    "r?hdr(pl)?|sdr|dav|cof|nor|oznor|ozedf|oz[A-Z]{2,4}|mde|edf|edh|fbt|btf(mdn|hdr)?|btr(mdn|hdr)?"
    "|frem|mon|ptr|rpt|rbsh?|qrf|smart|burst|dig|HDRB"
)
_FILLER = re.compile(
    "|".join(
        [
            rf"(?i:({_MAKERS}){_MODEL}( ({_PRODUCT}))?|{_PRODUCT})",
            r"[A-Z ]*DIGITAL (STILL )?CAMERA",
            rf"({_MODE})(_(soft|vivid|{_MODE}))*",
            r"(?i:<.*(samsung|digimax|kenox|vluu).*>)",
            r"DCIM[\\/]\S*",
            r"(IMG|DSC[FN]?|DJI|GOPR|PICT)_?\d+(\.\w+)?",
            r"Exif_JPEG_\w+|LEAD Technologies Inc\. V[\d.]+|Created with (The )?GIMP",
            r"default|binary comment|My beautiful picture",
        ]
    )
)
_LONGEST = 100


def is_filler(text: str, camera_names: Collection[str] = ()) -> bool:
    text = " ".join(text.split())
    return (
        not text or text in camera_names or bool(len(text) < _LONGEST and _FILLER.fullmatch(text))
    )
