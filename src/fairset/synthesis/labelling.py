"""Labels for generated images, and which images to keep so that the set stays balanced."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from fairset.data.boxes import max_by, same_image_pairs, share_inside
from fairset.data.opinions import Predictions

CONFIDENT, DOUBTFUL = 0.5, 0.3
# A class may lead this many more of the images, as a share of all, than it does among the originals.
CLASS_SLACK = 0.2


def label_reasons(found: Predictions, asked: list[set[int]]) -> dict[str, np.ndarray]:
    """For each reason, the images that can't be labelled. `asked` holds the classes that each one's prompt names."""
    sure, doubts = found[found.score >= CONFIDENT], found[(found.score >= DOUBTFUL) & (found.score < CONFIDENT)]
    i, j = same_image_pairs(doubts.image, sure.image)
    apart = max_by(i, share_inside(doubts.xyxy[i], sure.xyxy[j]), len(doubts)) < 0.6
    present = set(zip(sure.image.tolist(), sure.label.tolist(), strict=True))
    lacks_one = [any((image, label) not in present for label in classes) for image, classes in enumerate(asked)]
    empty = ~np.isin(np.arange(len(asked)), sure.image)
    return {
        "no confident object of the kind asked for": np.flatnonzero(empty | lacks_one),
        "a doubtful object": np.unique(doubts.image[apart]),
    }


@dataclass
class Quota:
    """Equal shares for the prompt's variants, and no class far above its share of the originals."""

    count: int
    variants: int
    class_shares: dict[str | None, float]  # Empty where the prompts choose the classes.
    _by_variant: Counter[int] = field(default_factory=Counter)
    _by_class: Counter[str | None] = field(default_factory=Counter)

    def lacking(self) -> np.ndarray:
        wanted = np.bincount(np.arange(self.count) % self.variants, minlength=self.variants)
        return wanted - [self._by_variant[variant] for variant in range(self.variants)]

    def admit(self, variant: int, main_class: str | None) -> bool:
        room = math.ceil(self.count * (self.class_shares.get(main_class, 0) + CLASS_SLACK))
        if not self.lacking()[variant] or (self.class_shares and self._by_class[main_class] >= room):
            return False
        self._by_variant[variant] += 1
        self._by_class[main_class] += 1
        return True
