"""Images and boxes, between the contract and the methods."""

from collections.abc import Iterable

from fairset.data.images import UnreadableImage, probe
from fairset.duplicates.store import Glimpse
from fairset.serve import limits
from fairset.serve.checks import invalid
from fairset.v1 import fairset_pb2 as pb


def glimpse_of(content: bytes) -> Glimpse:
    """Refuses too many pixels from the header, before any is decoded."""
    try:
        width, height, _ = probe(content)
        if width * height > limits.PIXELS_PER_IMAGE:
            raise invalid("content", f"expected at most {limits.PIXELS_PER_IMAGE:,} pixels, got {width}×{height}")
        return Glimpse.of(content)
    except UnreadableImage as error:
        raise invalid("content", str(error).rstrip(".")) from None


def as_box(xyxy: Iterable[float]) -> pb.Box:
    x1, y1, x2, y2 = map(float, xyxy)
    return pb.Box(x1=x1, y1=y1, x2=x2, y2=y2)
