"""The workers that measure how alike images, and whole sets, are."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from fairset.data.columns import to_arrow
from fairset.duplicates.alignment import stretch, warp
from fairset.duplicates.store import Store
from fairset.duplicates.verification import SAME_VIEW, compare
from fairset.models import perceptual
from fairset.synthesis.pictures import load

PAIRS_AT_ONCE = 8


class ComparePerceptually:
    """MS-SSIM and LPIPS of pairs, aligned where they show one view."""

    def __init__(self, store: Store, vgg: Path | None) -> None:
        self.reader, self.vgg = store.reader(), vgg

    @cached_property
    def lpips(self) -> perceptual.Lpips | None:
        return perceptual.Lpips(self.vgg) if self.vgg else None

    def _views(self, image: int, match: int, similarity: float) -> tuple[np.ndarray, np.ndarray]:
        a, b = self.reader.picture(image), self.reader.picture(match)
        placement = compare(a, b, 0).placement if similarity >= SAME_VIEW else None
        return a.pixels, warp(b.pixels, stretch(a.shape, b.shape) if placement is None else placement, a.shape)

    def __call__(self, batch: pa.Table) -> pa.Table:
        pairs = list(zip(*batch.select(["image", "match", "similarity"]).to_pydict().values(), strict=True))
        ssim, lpips = [], []
        for start in range(0, len(pairs), PAIRS_AT_ONCE):
            views = list(zip(*(self._views(*pair) for pair in pairs[start : start + PAIRS_AT_ONCE]), strict=True))
            ssim.append(perceptual.ms_ssim(*views))
            lpips.append(self.lpips(*views) if self.lpips else np.full(len(views[0]), np.nan, np.float32))
        return pa.table({"row": batch["row"], "ms_ssim": np.concatenate(ssim), "lpips": np.concatenate(lpips)})


class DescribeImages:
    """Features for the set-level distances."""

    def __init__(self, with_fid: bool, fid_weights: str | None) -> None:
        self.with_fid, self.fid_weights = with_fid, fid_weights

    @cached_property
    def networks(self) -> dict[str, perceptual.DinoFeatures | perceptual.InceptionFeatures]:
        inception = {"inception": perceptual.InceptionFeatures(self.fid_weights)} if self.with_fid else {}
        return {"dino": perceptual.DinoFeatures(), **inception}

    def __call__(self, batch: pa.Table) -> pa.Table:
        images = batch.select(["path", "position"]).to_pylist()
        pictures = [np.asarray(load(**image, pixels=perceptual.INCEPTION_SIDE**2)) for image in images]
        return pa.table(
            {"row": batch["row"]} | {name: to_arrow(network(pictures)) for name, network in self.networks.items()}
        )
