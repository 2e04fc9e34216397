"""The privacy gate's thresholds, and the known copies that prove them."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from fairset.data.boxes import Rows
from fairset.duplicates.verification import FLOORS, NEAR, SAME_VIEW
from fairset.synthesis.checks import Check

# SFace's published threshold for "the same person".
SAME_FACE = 0.363
MIN_CAUGHT_SHARE = 0.9
# A smaller crop shows too little to tell whose it is.
MIN_REGION_PIXELS = 20
# Two pictures whose layouts agree less than this are far apart by MS-SSIM too.
LAYOUT_SIDE, SAME_LAYOUT = 12, 0.8


@dataclass(frozen=True)
class Nearest(Rows):
    """For each image, its nearest original. A figure that was not measured is NaN."""

    original: np.ndarray
    shortlist: np.ndarray  # The three that are closest on pixels.
    similarity: np.ndarray
    ms_ssim: np.ndarray
    lpips: np.ndarray


@dataclass(frozen=True)
class Thresholds:
    """An image is too close if it is nearer to an original than almost any original is to another."""

    similarity: float
    ms_ssim: float
    lpips: float | None

    @classmethod
    def among(cls, originals: Nearest) -> "Thresholds":
        """`originals` leaves copies out, so that they can't raise the bar."""
        similarity = np.clip(np.quantile(originals.similarity, 0.98) + 0.05, SAME_VIEW, FLOORS[NEAR])
        ms_ssim, lpips = np.quantile(originals.ms_ssim, 0.99), float(np.quantile(originals.lpips, 0.01))
        return cls(float(similarity), float(ms_ssim + 0.2 * (1 - ms_ssim)), None if np.isnan(lpips) else 0.8 * lpips)

    def rules(self, nearest: Nearest) -> dict[str, np.ndarray]:
        """For each reason, the images that it rejects."""
        return {
            "copy of an original": nearest.similarity >= self.similarity,
            "too close to an original by MS-SSIM": nearest.ms_ssim >= self.ms_ssim,
            "too close to an original by LPIPS": nearest.lpips <= (-1 if self.lpips is None else self.lpips),
        }

    def borderline(self, nearest: Nearest) -> np.ndarray:
        """The images that somewhat stricter thresholds would reject, for a person to look at."""
        stricter = Thresholds(self.similarity - 0.1, self.ms_ssim - 0.15, self.lpips and 1.3 * self.lpips)
        return np.any(list(stricter.rules(nearest).values()), axis=0)


def centre_square(pixels: np.ndarray) -> np.ndarray:
    """What a generator is usually shown of an original."""
    side = min(pixels.shape[:2])
    top, left = ((length - side) // 2 for length in pixels.shape[:2])
    return pixels[top : top + side, left : left + side]


def layout(pixels: np.ndarray) -> np.ndarray:
    """A unit vector of where the colours lie. A model that repeats a picture keeps that, but paints it anew."""
    small = np.asarray(Image.fromarray(centre_square(pixels)).resize((LAYOUT_SIDE,) * 2, Image.Resampling.BOX))
    varying = (small - small.mean((0, 1))).ravel()
    return (varying / (np.linalg.norm(varying) + 1)).astype(np.float16)


def region_threshold(among_originals: np.ndarray) -> float:
    """From each original's closest region in an unrelated original. Small crops are often alike by chance."""
    return float(max(FLOORS[NEAR], np.quantile(among_originals, 0.98) + 0.005))


def _recompressed(image: Image.Image) -> Image.Image:
    image.save(buffer := io.BytesIO(), "JPEG", quality=35)
    return Image.open(buffer)


def _cropped(image: Image.Image) -> Image.Image:
    return image.crop((image.width // 10, image.height // 16, image.width * 15 // 16, image.height * 9 // 10))


CANARY_EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "unedited": lambda image: image,
    "recompressed": _recompressed,
    "cropped": _cropped,
    "mirrored": ImageOps.mirror,
    "recoloured": lambda image: ImageEnhance.Color(ImageEnhance.Brightness(image).enhance(0.75)).enhance(0.5),
    "softened": lambda image: image.filter(ImageFilter.GaussianBlur(max(image.size) / 300)),
}


def canary_check(edits: list[str], caught: np.ndarray) -> Check:
    missed = [edit for edit, was_caught in zip(edits, caught, strict=True) if not was_caught]
    return Check.judged(
        "Planted copies",
        "unedited" not in missed and caught.mean() >= MIN_CAUGHT_SHARE,
        f"{caught.sum()} of {len(caught)} caught" + (f"; missed: {', '.join(missed)}" if missed else ""),
        f"every unedited one, and {MIN_CAUGHT_SHARE:.0%} of all",
        planted=len(caught),
        caught=int(caught.sum()),
    )
