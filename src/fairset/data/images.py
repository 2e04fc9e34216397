"""Decodes images into the picture that a viewer shows."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, UnidentifiedImageError

from fairset.data import access
from fairset.data.storage import is_remote

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".ppm", ".pgm"}
)
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM")
MAX_FILE_BYTES = 1 << 30
TOO_LARGE = f"larger than the limit of {MAX_FILE_BYTES >> 30} GiB"
ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")
JPEG_SEGMENT = struct.Struct(">HHBHH")
ORDINARY_PIXELS = 100_000_000
HEADER_BYTES = 1 << 16
Header = tuple[int, int, int]  # Upright width and height, and the EXIF orientation.
QUARTER_TURNS = (5, 6, 7, 8)
# By EXIF orientation. Pillow's own function copies every image, and fails on EXIF data that it can't write again.
TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow refuses images above 178 megapixels, which is our limit too. It warns from half of that, where real ones exist.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(Exception):
    """The message is the cause."""


@contextmanager
def _opened(source: str | bytes) -> Iterator[Image.Image]:
    if isinstance(source, str) and is_remote(source):
        source = read_bytes(source)
    try:
        if isinstance(source, str) and Path(source).stat().st_size > MAX_FILE_BYTES:
            raise UnreadableImage(TOO_LARGE)
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS) as image:
            yield image
    except UnidentifiedImageError as error:
        raise UnreadableImage("not an image, or in a format that is not supported") from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise UnreadableImage(str(error)) from error


def read_bytes(path: str) -> bytes:
    try:
        content = access.read_up_to(path, MAX_FILE_BYTES)
    except OSError as error:
        raise UnreadableImage(access.cause(error)) from error
    if content is None:
        raise UnreadableImage(TOO_LARGE)
    return content


def _upright_size(image: Image.Image) -> Header:
    # The base method, because PNG's own decodes every pixel in search of a late EXIF chunk.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    turned = orientation in QUARTER_TURNS and image.format != "TIFF"  # Pillow gives a TIFF's size upright.
    width, height = image.size[::-1] if turned else image.size
    return width, height, orientation if orientation in range(1, 9) else 1


def _plain_jpeg_size(opening: bytes) -> tuple[int, int] | None:
    """The size of a JPEG without EXIF or XMP, in a tenth of Pillow's time. None leaves a file to Pillow."""
    at, last = 2, len(opening) - JPEG_SEGMENT.size if opening.startswith(b"\xff\xd8") else 0
    while at <= last:
        marker, length, bits, height, width = JPEG_SEGMENT.unpack_from(opening, at)
        if 0xFFC0 <= marker <= 0xFFC2:  # The frame's header, after any that could turn the image.
            return (width, height) if bits == 8 and 0 < width * height < ORDINARY_PIXELS else None
        if marker == 0xFFE1 or marker < 0xFFC0:
            break
        at += 2 + length
    return None


def probe(source: str | bytes) -> Header:
    """Upright width and height, and the EXIF orientation, from the header alone."""
    if isinstance(source, str) and is_remote(source):
        with suppress(OSError, UnreadableImage), _opened(access.remote_opening(source, HEADER_BYTES)) as image:
            if image.format in ("JPEG", "PNG"):  # Others may keep a part of their header at the end.
                return _upright_size(image)
    else:
        try:
            size = _plain_jpeg_size(source if isinstance(source, bytes) else access.opening(source, 1024))
        except OSError as error:
            raise UnreadableImage(access.cause(error)) from error
        if size:
            return *size, 1
    with _opened(source) as image:
        return _upright_size(image)


def header_or_cause(source: str | bytes) -> Header | str:
    try:
        return probe(source)
    except UnreadableImage as error:
        return str(error)


def damage(source: str | bytes) -> str | None:
    """Why an image whose header is sound can't be decoded. A JPEG or PNG that ends as it should is taken as whole."""
    try:
        if not (source if isinstance(source, bytes) else access.ending(source, 8)).endswith(ENDINGS):
            with _opened(source) as image:
                if image.format != "WEBP":  # Whose length is checked when it is opened.
                    image.draft(None, (1, 1))
                    image.load()
    except UnreadableImage as error:
        return str(error)
    except OSError as error:
        return access.cause(error)
    return None


def extension(content: bytes) -> str:
    with suppress(UnreadableImage), _opened(content) as image:
        return ".jpg" if image.format in ("JPEG", "MPO") else f".{str(image.format).lower()}"
    return ".jpg"


def decode(source: str | bytes, pixels: int | None = None) -> Image.Image:
    """Upright RGB. With `pixels`, a JPEG is decoded at a reduced size that has at least as many."""
    with _opened(source) as image:
        if pixels:
            scale = (pixels / (image.width * image.height)) ** 0.5
            image.draft(None, (max(1, int(image.width * scale)), max(1, int(image.height * scale))))
        transposition = None if image.format == "TIFF" else TRANSPOSITIONS.get(_upright_size(image)[2])
        image.load()  # Which turns a TIFF.
        upright = image if transposition is None else image.transpose(transposition)
        if upright.mode == "F":
            upright = upright.point(lambda value: value * 255) if np.asarray(upright).max() <= 1 else upright
        elif upright.mode.startswith("I"):
            upright = Image.fromarray((np.asarray(upright).clip(0, 65535) >> 8).astype(np.uint8))
        if upright.has_transparency_data:
            layer = upright if upright.mode == "RGBA" else upright.convert("RGBA")
            (upright := Image.new("RGB", layer.size, "white")).paste(layer, mask=layer)
        return upright if upright.mode == "RGB" else upright.convert("RGB")


def turn_boxes(xyxy: ArrayLike, size: np.ndarray, orientation: int, back: bool = False) -> np.ndarray:
    """Boxes on the stored pixels as boxes on the upright image of `size`, or the other way with `back`."""
    corners = np.array(xyxy, np.float64).reshape(-1, 2, 2)
    if orientation in QUARTER_TURNS and not back:
        corners = corners[..., ::-1]
    corners = np.where([orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)], size - corners, corners)
    if orientation in QUARTER_TURNS and back:
        corners = corners[..., ::-1]
    return np.sort(corners, axis=1).reshape(np.shape(xyxy))
