"""The privacy gate: it learns its thresholds from the originals, and then screens any number of images."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from fairset.actors.examining import ExamineImages
from fairset.actors.measuring import ComparePerceptually
from fairset.data.columns import to_numpy
from fairset.duplicates.groups import components, first_of_each
from fairset.duplicates.pairs import ALWAYS_TRIED
from fairset.duplicates.store import Store
from fairset.duplicates.verification import FLOORS, NEAR
from fairset.jobs import stages
from fairset.jobs.gallery import Gallery, read
from fairset.jobs.matching import nearest
from fairset.jobs.progress import Reporter
from fairset.synthesis import pictures
from fairset.synthesis.checks import Check
from fairset.synthesis.privacy import CANARY_EDITS, SAME_FACE, SAME_LAYOUT, Nearest, Thresholds, canary_check

CANARIES = 4 * len(CANARY_EDITS)
# Pairs of photos to compare at least, in a search for copies within one set.
ALLOWANCE = 1000
MAX_CALIBRATION = 500
ROWS_PER_SHARD = 64
FILES = pa.schema([("path", pa.string()), ("position", pa.int64())])


@dataclass(frozen=True)
class Networks:
    """The weights of the checks that can run, as `weights_file` takes them."""

    faces: Sequence[str] | None
    lpips: str | None


@dataclass(frozen=True)
class Screening:
    rows: np.ndarray  # The images' numbers in the gate.
    reason: np.ndarray  # None where nothing speaks against an image.
    nearest: Nearest

    @property
    def passing(self) -> np.ndarray:
        return ~self.reason.astype(bool)

    def reject(self, rows: np.ndarray, reason: str, originals: np.ndarray | None = None) -> None:
        """An image keeps the first reason that it was given."""
        at = np.searchsorted(self.rows, rows)
        is_new = self.passing[at]
        self.reason[at[is_new]] = reason
        if originals is not None:
            self.nearest.original[at[is_new]] = originals[is_new]


def read_originals(
    files: pa.Table, present: np.ndarray, folder: Path, networks: Networks, reporter: Reporter
) -> pa.Table:
    images = files.append_column("row", pa.array(np.arange(len(files)))).filter(present)
    return read(
        images, Store(folder), (ExamineImages, networks.faces), ROWS_PER_SHARD, "Reading the originals", reporter
    )


class Gate:
    """Numbers its images through: the originals, and then all that it has screened."""

    thresholds: Thresholds

    def __init__(self, files: pa.Table, seen: pa.Table, store: Store, networks: Networks, reporter: Reporter) -> None:
        """`seen` comes from `read_originals`."""
        self.files, self.networks, self.reporter = files, networks, reporter
        self.gallery = Gallery(store, reporter, seen, len(files), (ExamineImages, networks.faces))
        self.originals = np.flatnonzero(self.gallery.matcher.usable)

    def _blank(self) -> np.ndarray:
        return self.gallery.seen.filter(self.gallery.seen["blank"])["row"].to_numpy()

    def perceptual(
        self, images: np.ndarray, matches: np.ndarray, similarity: np.ndarray, title: str, centres: bool = False
    ) -> np.ndarray:
        """MS-SSIM and LPIPS of each pair. What was not measured is NaN."""
        pairs = pa.table({"row": np.arange(len(images)), "image": images, "match": matches, "similarity": similarity})
        scores, store = np.full((2, len(images)), np.nan), self.gallery.store
        if (paired := matches >= 0).any():
            key = hashlib.sha256(np.stack([images, matches, similarity]).tobytes()).hexdigest()[:16]
            keep = store.folder / "perceptual" / f"{key}-{centres}"
            with self.reporter.stage(title, int(paired.sum())) as advance:
                work = ComparePerceptually, store, self.networks.lpips, centres
                measured = stages.through(pairs.filter(paired), ROWS_PER_SHARD, advance, *work, keep=keep)
            scores[:, paired] = measured.select(["ms_ssim", "lpips"]).columns
        return scores

    def _same_layout(self, rows: np.ndarray, base: np.ndarray, group: np.ndarray | None) -> np.ndarray:
        """For each row the one of `base` that is laid out like it, or -1. With `group`, the rows are among the base."""
        if not len(rows):
            return rows
        seen = self.gallery.seen
        ours, theirs = (
            to_numpy(seen["layout"].take(np.searchsorted(seen["row"], own))).astype(np.float32) for own in (rows, base)
        )
        likeness, match = (values[:, -1] for values in nearest(theirs, ours, 1 if group is None else 2, exact=True))
        return np.where((likeness >= SAME_LAYOUT) & (base[match] != rows), base[match], -1)

    def _nearest(self, rows: np.ndarray, base: np.ndarray, title: str, group: np.ndarray | None = None) -> Nearest:
        usable = self.gallery.matcher.usable[rows]
        matches, similarity = np.full((len(rows), ALWAYS_TRIED), -1), np.zeros(len(rows))
        found = self.gallery.closest(rows[usable], base, title, group)
        matches[usable], similarity[usable] = found.matches, found.similarity
        scores = self.perceptual(rows, matches[:, 0], similarity, "MS-SSIM and LPIPS")
        # Embeddings and edges can both miss an original that was painted anew, so one with its layout is tried too.
        twin = np.full(len(rows), -1)
        twin[usable] = self._same_layout(rows[usable], base, group)
        twin[similarity >= FLOORS[NEAR]] = -1
        second = self.perceptual(rows, twin, np.zeros(len(rows)), "Comparing layouts", centres=True)
        for at in np.flatnonzero(second[0] > scores[0]):
            matches[at] = [twin[at], *matches[at][matches[at] != twin[at]]][:ALWAYS_TRIED]
        ms_ssim, lpips = np.fmax(scores[0], second[0]), np.fmin(scores[1], second[1])
        return Nearest(matches[:, 0].copy(), matches, similarity, ms_ssim, lpips)

    def calibrate(self, distinct: np.ndarray, copy_group: np.ndarray, rng: np.random.Generator) -> None:
        """`distinct` has one of each group of copies, so that those can't raise the bar."""
        sample = np.sort(rng.permutation(distinct)[:MAX_CALIBRATION])
        among = self._nearest(sample, distinct, "Comparing originals with each other", copy_group)
        self.thresholds = Thresholds.among(among[(among.original >= 0) & (among.similarity < FLOORS[NEAR])])

    def plant_copies(self, distinct: np.ndarray, rng: np.random.Generator) -> Check:
        """Sends known copies through the gate, as if they were synthetic."""
        sources = self.files.take(np.resize(rng.permutation(np.setdiff1d(distinct, self._blank())), CANARIES))
        edits = [list(CANARY_EDITS)[n % len(CANARY_EDITS)] for n in range(CANARIES)]
        files = [str(self.gallery.store.folder / "planted" / f"{n}.png") for n in range(CANARIES)]
        stages.in_worker(pictures.write_canaries, sources.to_pylist(), edits, files)
        planted = pa.table({"path": files, "position": [None] * CANARIES}, FILES)
        reason = self.screen(planted, np.ones(CANARIES, bool), "Reading the planted copies").reason
        return canary_check(edits, np.array(["original" in (text or "") for text in reason]))

    def faces(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The faces in some images: each one's image and vector."""
        seen = self.gallery.seen.filter(np.isin(self.gallery.seen["row"], rows))
        lists = seen["faces"].combine_chunks()
        owners = np.repeat(seen["row"].to_numpy(), lists.value_lengths().to_numpy())
        return owners, lists.flatten().flatten().to_numpy().reshape(len(owners), -1 if len(owners) else 0)

    def _same_faces(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The images that show an original's face, and those originals."""
        (images, ours), (originals, theirs) = self.faces(rows), self.faces(self.originals)
        if not len(images) or not len(originals):
            return images[:0], originals[:0]
        likeness, match = (values[:, 0] for values in nearest(theirs, ours, 1, exact=True))
        return images[likeness >= SAME_FACE], originals[match[likeness >= SAME_FACE]]

    def screen(self, images: pa.Table, present: np.ndarray, title: str = "Reading the synthetic images") -> Screening:
        images = images.select(FILES.names)
        self.files = pa.concat_tables([self.files, images])
        rows = self.gallery.add(images, present, ROWS_PER_SHARD, title)
        result = Screening(
            rows, np.full(len(rows), None), self._nearest(rows, self.originals, "Comparing with originals")
        )
        result.reject(rows[~self.gallery.matcher.usable[rows]], "broken")
        result.reject(np.intersect1d(rows, self._blank()), "blank")
        for reason, too_close in self.thresholds.rules(result.nearest).items():
            result.reject(rows[too_close], reason)
        with_face, originals = self._same_faces(rows)
        result.reject(with_face, "the face of a person in the originals", originals)
        return result

    def repeats(self, earlier: Sequence[int], rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that copy one of `earlier`, or one that comes before them."""
        if not len(rows):
            return rows
        stage = np.full(len(self.files), -1)
        stage[np.array(earlier, int)], stage[rows] = 0, 1
        pairs = self.gallery.matcher.search(stage, ALLOWANCE, FLOORS[NEAR], first_searched=1)
        group = components(len(stage), pairs[pairs.similarity >= FLOORS[NEAR]].links)
        return rows[first_of_each(group, np.arange(len(stage)))[rows] != rows]
