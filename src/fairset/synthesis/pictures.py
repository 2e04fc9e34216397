"""Image files that synthesis writes. None of them carries its source's name or metadata."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps, PngImagePlugin

from fairset.data import storage
from fairset.data.collections import image_bytes
from fairset.data.images import decode
from fairset.synthesis.privacy import CANARY_EDITS

# IPTC's term for a picture that a model made.
SYNTHETIC_MARK = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" '
    'Iptc4xmpExt:DigitalSourceType="http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"/>'
    "</rdf:RDF></x:xmpmeta>"
)
# Edits that can be made without a model, to adapt the editor on when the user has no pairs.
MADE_EDITS = {
    "make it night": lambda image: Image.blend(
        ImageEnhance.Brightness(image).enhance(0.35), _plain(image, "navy"), 0.12
    ),
    "make it foggy": lambda image: Image.blend(image, _plain(image, "lightgrey"), 0.5),
    "make it sunset": lambda image: Image.blend(image, _plain(image, "darkorange"), 0.2),
}


def _plain(image: Image.Image, colour: str) -> Image.Image:
    return Image.new("RGB", image.size, colour)


def save(image: Image.Image, file: Path | str, synthetic: bool = False) -> None:
    mark = PngImagePlugin.PngInfo()
    if synthetic:
        mark.add_itxt("XML:com.adobe.xmp", SYNTHETIC_MARK)
    Image.fromarray(np.asarray(image)).save(content := io.BytesIO(), "PNG", pnginfo=mark, compress_level=1)
    storage.write_whole(storage.location(file), content.getvalue())


def load(path: str, position: int | None = None, pixels: int | None = None) -> Image.Image:
    return decode(image_bytes(path, position), pixels)


def fitted(image: Image.Image, side: int, pad: bool) -> Image.Image:
    return (ImageOps.pad if pad else ImageOps.fit)(image, (side, side), Image.Resampling.LANCZOS)


def write_canaries(sources: list[dict[str, Any]], edits: list[str], files: list[str]) -> None:
    for source, edit, file in zip(sources, edits, files, strict=True):
        save(CANARY_EDITS[edit](load(source["path"], source["position"], 512 * 512)), file)
