"""The workers that measure how alike images, and whole sets, are."""

import numpy as np
import pyarrow as pa

from fairset.data.columns import to_arrow
from fairset.duplicates.alignment import stretch, warp
from fairset.duplicates.store import Store
from fairset.duplicates.verification import SAME_VIEW, compare
from fairset.models.faces import face_reader
from fairset.synthesis.pictures import load
from fairset.synthesis.privacy import centre_square

# torchmetrics is imported where it is used: the driver needs these classes only to name them, and it takes seconds.


def check_weights(check: str, weights: list[str]) -> None:
    """Loads a check's networks, which raises InputError if they can't be had."""
    from fairset.models import perceptual

    {"faces": face_reader, "lpips": perceptual.lpips, "fid": perceptual.inception}[check](*weights)


class ComparePerceptually:
    """MS-SSIM and LPIPS of pairs, aligned where they show one view. With `centres`, of their centre squares."""

    def __init__(self, store: Store, vgg: str | None, centres: bool = False) -> None:
        from fairset.models import perceptual

        self.reader, self.ms_ssim, self.at_once = store.reader(), perceptual.ms_ssim, perceptual.pairs_at_once()
        self.lpips, self.centres = perceptual.lpips(vgg) if vgg else None, centres

    def _views(self, image: int, match: int, similarity: float) -> tuple[np.ndarray, np.ndarray]:
        a, b = self.reader.picture(image), self.reader.picture(match)
        if self.centres:
            return centre_square(a.pixels), centre_square(b.pixels)
        placement = compare(a, b, 0).placement if similarity >= SAME_VIEW else None
        return a.pixels, warp(b.pixels, stretch(a.shape, b.shape) if placement is None else placement, a.shape)

    def __call__(self, batch: pa.Table) -> pa.Table:
        pairs = list(zip(*batch.select(["image", "match", "similarity"]).to_pydict().values(), strict=True))
        ssim, lpips = [], []
        for start in range(0, len(pairs), self.at_once):
            ours, theirs = zip(*(self._views(*pair) for pair in pairs[start : start + self.at_once]), strict=True)
            ssim.append(self.ms_ssim(ours, theirs))
            lpips.append(self.lpips(ours, theirs) if self.lpips else np.full(len(ours), np.nan, np.float32))
        return pa.table({"row": batch["row"], "ms_ssim": np.concatenate(ssim), "lpips": np.concatenate(lpips)})


class DescribeImages:
    """Features for the set-level distances."""

    def __init__(self, inception: str | None) -> None:
        from fairset.models import perceptual

        self.pixels = perceptual.INCEPTION_SIDE**2
        self.networks = {"dino": perceptual.dino_features}
        self.networks |= {} if inception is None else {"inception": perceptual.inception(inception).features}

    def __call__(self, batch: pa.Table) -> pa.Table:
        images = batch.select(["path", "position"]).to_pylist()
        pictures = [np.asarray(load(**image, pixels=self.pixels)) for image in images]
        features = {name: to_arrow(network(pictures)) for name, network in self.networks.items()}
        return pa.table({"row": batch["row"]} | features)
