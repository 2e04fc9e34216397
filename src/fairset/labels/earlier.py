"""An earlier run's heads and folds, which serve again when few labels have changed.

Heads that learnt a few other labels are as good as new ones. What matters is that each image keeps its fold.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fairset.data import storage
from fairset.data.boxes import Boxes, max_by
from fairset.labels.stored import copies

FORMAT = 1
MAX_CHANGED_SHARE = 0.05


def _keys(digests: np.ndarray) -> np.ndarray:
    """The first 60 bits of each digest, or -1 for an image without one."""
    return np.array([int(digest[:15], 16) if digest else -1 for digest in digests], np.int64)


def _unmatched(ours: Boxes, theirs: Boxes) -> np.ndarray:
    """The images that have one of our labels which is not among theirs."""
    return ours.image[copies(ours, theirs[np.argsort(theirs.image, kind="stable")]) == 0]


@dataclass(frozen=True)
class EarlierHeads:
    arrays: dict[str, np.ndarray]

    @classmethod
    def of(
        cls, digests: np.ndarray, labels: Boxes, fold: np.ndarray, trained: np.ndarray, rounds: list[list[Path]]
    ) -> "EarlierHeads":
        """`rounds` holds each round's file for each fold."""
        arrays = {"format": np.array([FORMAT]), "key": _keys(digests), "fold": fold, "trained": trained}
        for number, files in enumerate(rounds, 1):
            arrays |= {f"{number}/{n}": np.frombuffer(file.read_bytes(), np.uint8) for n, file in enumerate(files)}
        return cls(arrays | labels.bare().columns())

    def save(self, file: Path) -> None:
        with suppress(OSError):  # A full or read-only cache costs time, not the run.
            arrays = {name: np.ascontiguousarray(values) for name, values in self.arrays.items()}
            storage.write_whole(file, safetensors.numpy.save(arrays))

    @staticmethod
    def content(file: Path | None) -> bytes:
        with suppress(OSError):
            return file.read_bytes() if file else b""
        return b""

    @classmethod
    def load(cls, file: Path) -> "EarlierHeads | None":
        with suppress(SafetensorError):
            arrays = safetensors.numpy.load(file.read_bytes())
            return cls(arrays) if arrays["format"][0] == FORMAT else None
        return None

    def trained_on(self, digests: np.ndarray) -> np.ndarray:
        return np.isin(_keys(digests), self.arrays["key"][self.arrays["trained"]])

    def folds_for(
        self, digests: np.ndarray, labels: Boxes, group: np.ndarray, proposed: np.ndarray
    ) -> np.ndarray | None:
        """Each image's fold, or None if too much changed, or if some head would judge what it trained on."""
        keys, old_keys, old_trained = _keys(digests), self.arrays["key"], self.arrays["trained"]
        added, gone = np.setdiff1d(keys, [-1, *old_keys]), np.setdiff1d(old_keys, [-1, *keys])
        if len(added) and np.isin(old_keys[old_trained], gone).any():
            return None  # A new image may be an edited copy of one that is gone, and no search would tell.
        new = replace(labels.bare(), image=keys[labels.image])
        old = Boxes(old_keys[self.arrays["image"]], self.arrays["xyxy"], self.arrays["label"])
        new, old = new[new.image >= 0], old[old.image >= 0]
        changed = np.unique(np.concatenate([added, gone, _unmatched(new, old), _unmatched(old, new)]))
        if len(changed) > MAX_CHANGED_SHARE * (keys >= 0).sum():
            return None
        fold = proposed
        for known in (old_keys >= 0, old_trained):  # Any image keeps its fold if it can, and a trained one must.
            fold_of = dict(zip(old_keys[known].tolist(), self.arrays["fold"][known].tolist(), strict=True))
            own = np.array([fold_of.get(key, -1) for key in keys.tolist()])
            shared = max_by(group, own + 1, group.max() + 1)[group] - 1
            fold = np.where(shared >= 0, shared, fold)
        return None if ((own >= 0) & (own != fold)).any() else fold

    def restore(self, round: int, files: list[Path]) -> bool:
        """Writes a round's heads, if the earlier run got that far."""
        if f"{round}/0" not in self.arrays:
            return False
        for fold, file in enumerate(files):
            storage.write_whole(file, self.arrays[f"{round}/{fold}"].tobytes())
        return True
