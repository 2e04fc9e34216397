"""The small picture that stands for an image in duplicate search."""

import cv2
import numpy as np
from PIL import Image

# Enough for key points, and for a distant car to tell two frames of a fixed camera apart.
PIXELS = 200 * 200
# Up to here a picture is stored without loss, and has too little detail for key points.
TINY_PIXELS = 80 * 80
MAX_SIDE = 640
BORDER_TOLERANCE = 16


def without_border(pixels: np.ndarray) -> np.ndarray:
    """Cuts off a frame or letterbox bars: plain margins on opposite sides that end in a straight edge."""
    for axis in (0, 1):
        lines = pixels.swapaxes(0, axis)
        colour = lines[0, lines.shape[1] // 2]
        if np.abs(lines[[0, -1], :: max(1, lines.shape[1] // 16)].astype(int) - colour).max() > BORDER_TOLERANCE:
            continue
        differs = (np.abs(lines.astype(np.int16) - colour) > BORDER_TOLERANCE).any(2).mean(1)
        inner = np.flatnonzero(differs > 0.35)
        if len(inner) > len(lines) / 3 and min(differs[inner[:3]].max(), differs[inner[-3:]].max()) > 0.5:
            pixels = lines[inner[0] + 1 : inner[-1]].swapaxes(0, axis)
    return np.ascontiguousarray(pixels)


def thumbnail(image: Image.Image) -> np.ndarray:
    """RGB pixels."""
    scale = min((PIXELS / (image.width * image.height)) ** 0.5, MAX_SIDE / max(image.size), 1)
    size = max(8, round(image.width * scale)), max(8, round(image.height * scale))
    if scale < 0.6:
        pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2))
    else:  # Several times as fast, and so small a step needs no smoothing.
        pixels = cv2.resize(np.asarray(image), size)
    return pixels if is_tiny(pixels) else without_border(pixels)


def is_tiny(pixels: np.ndarray) -> bool:
    return pixels.shape[0] * pixels.shape[1] <= TINY_PIXELS


def to_bytes(pixels: np.ndarray) -> bytes:
    suffix, options = (".bmp", []) if is_tiny(pixels) else (".jpg", [cv2.IMWRITE_JPEG_QUALITY, 90])
    return cv2.imencode(suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def from_bytes(content: bytes) -> np.ndarray:
    return np.asarray(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB))
