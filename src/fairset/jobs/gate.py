"""The privacy gate on Ray: it learns its thresholds from the originals, and then screens any number of images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from fairset.actors.examining import ExamineImages
from fairset.actors.measuring import ComparePerceptually
from fairset.data.boxes import best_by
from fairset.data.schema import Dataset
from fairset.duplicates.groups import components, first_of_each
from fairset.duplicates.pairs import ALWAYS_TRIED, Pairs
from fairset.duplicates.store import Store
from fairset.duplicates.verification import FLOORS, NEAR
from fairset.errors import InputError
from fairset.jobs import stages
from fairset.jobs.matching import Matcher, nearest
from fairset.jobs.progress import Reporter
from fairset.synthesis import pictures
from fairset.synthesis.privacy import CANARY_EDITS, SAME_FACE, Nearest, Thresholds, canary_check

MIN_ORIGINALS = 20
CANARIES = 4 * len(CANARY_EDITS)
# Beyond each image's three nearest originals, this many more pairs are compared.
ALLOWANCE = 1000
MAX_CALIBRATION = 500
ROWS_PER_SHARD = 64


@dataclass(frozen=True)
class Screening:
    rows: np.ndarray  # The images' numbers in the gate.
    reason: np.ndarray  # None where nothing speaks against an image.
    nearest: Nearest


def best_pairs(pairs: Pairs, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each query its closest match and their similarity, or -1 and 0."""
    own = np.searchsorted(queries, pairs.image)
    best = best_by(own, pairs.similarity + 1, np.arange(len(pairs)), len(queries))
    return np.append(pairs.match, -1)[best], np.append(pairs.similarity, 0)[best]


def closest(
    matcher: Matcher, queries: np.ndarray, base: np.ndarray, group: np.ndarray | None, title: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's closest image in `base` on aligned pixels, leaving out those in its own `group`."""
    found = matcher.candidates(queries, base, across=group is None)
    found = found if group is None else found[group[found.image] != group[found.match]]
    chosen = np.arange(len(found)) - np.searchsorted(found.image, found.image) < ALWAYS_TRIED
    rest = np.flatnonzero(~chosen)
    chosen[rest[np.argsort(-found.promise[rest])[: ALLOWANCE if group is None else 0]]] = True
    pairs = matcher.verified(found[chosen].pairs(), title)
    if group is not None:  # A pair within one set is compared once, and counts for both of its images.
        pairs = Pairs.concat([pairs, pairs.swapped()])
    return best_pairs(pairs[np.isin(pairs.image, queries)], queries)


class Gate:
    """Numbers its images through: the originals, the planted copies, and then all that it has screened."""

    def __init__(
        self,
        real: Dataset,
        work: Path,
        reporter: Reporter,
        face_models: tuple[Path, Path] | None,
        vgg: Path | None,
        seed: int,
    ) -> None:
        self.store, self.reporter, self.face_models, self.vgg = Store(work / "thumbnails"), reporter, face_models, vgg
        self.files = real.table.select(["path", "position"]).slice(0, 0)
        self._seen: list[pa.Table] = []
        self._examine(real.table, real.present, "Reading the originals")
        self.originals = np.flatnonzero(self.matcher.usable)
        self.problems = self.matcher.problems(real.names)
        self._refuse_few(len(self.originals))
        self.among_originals = self.matcher.search(np.zeros(len(real), int), ALLOWANCE, FLOORS[NEAR])
        self.copy_group = components(
            len(real), self.among_originals[self.among_originals.similarity >= FLOORS[NEAR]].links
        )
        self.distinct = np.sort(self.originals[np.unique(self.copy_group[self.originals], return_index=True)[1]])
        self._refuse_few(len(self.distinct))
        self._rng, self._work = np.random.default_rng(seed), work
        self.thresholds: Thresholds | None = None

    @staticmethod
    def _refuse_few(count: int) -> None:
        if count < MIN_ORIGINALS:
            raise InputError(
                f"There are {count} distinct readable originals, and the thresholds need {MIN_ORIGINALS}. Add more."
            )

    def _examine(self, images: pa.Table, present: np.ndarray, title: str) -> np.ndarray:
        rows = len(self.files) + np.arange(len(images))
        images = images.select(["path", "position"])
        self.files = pa.concat_tables([self.files, images])
        if present.any():
            shards = stages.shards(images.append_column("row", pa.array(rows)).filter(present), ROWS_PER_SHARD)
            with self.reporter.stage(title, int(present.sum())) as advance:
                self._seen.append(
                    stages.collect(stages.on_actors(shards, ExamineImages, self.store, self.face_models), advance)
                )
        self.seen = pa.concat_tables(self._seen)
        self.matcher = Matcher.of(self.seen, len(self.files), self.store, self.reporter)
        return rows

    def perceptual(self, images: np.ndarray, matches: np.ndarray, similarity: np.ndarray, title: str) -> Nearest:
        pairs = pa.table({"row": np.arange(len(images)), "image": images, "match": matches, "similarity": similarity})
        scores = np.full((2, len(images)), np.nan)
        if (paired := matches >= 0).any():
            with self.reporter.stage(title, int(paired.sum())) as advance:
                data = stages.on_actors(
                    stages.shards(pairs.filter(paired), ROWS_PER_SHARD), ComparePerceptually, self.store, self.vgg
                )
                scores[:, paired] = stages.collect(data, advance).select(["ms_ssim", "lpips"]).columns
        return Nearest(matches, similarity, *scores)

    def _write_canaries(self) -> tuple[pa.Table, list[str]]:
        detailed = np.setdiff1d(self.distinct, self.seen.filter(self.seen["blank"])["row"])
        sources = self.files.take(np.resize(self._rng.permutation(detailed), CANARIES)).to_pylist()
        edits = [list(CANARY_EDITS)[n % len(CANARY_EDITS)] for n in range(CANARIES)]
        files = [self._work / "canaries" / f"{n}.png" for n in range(CANARIES)]
        jobs = [
            (source["path"], source["position"], *rest) for source, *rest in zip(sources, edits, files, strict=True)
        ]
        stages.in_worker(pictures.write_canaries, jobs)
        return pa.table({"path": list(map(str, files)), "position": [None] * CANARIES}, self.files.schema), edits

    def faces(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The faces in some images: each one's image and vector."""
        seen = self.seen.filter(np.isin(self.seen["row"], rows))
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

    def screen(self, images: pa.Table, present: np.ndarray) -> Screening:
        """The first call also sets the thresholds, and sends the planted copies through with the images."""
        count, calibrating = len(images), self.thresholds is None
        images, sample = images.select(["path", "position"]), self.distinct[:0]
        if calibrating:
            canaries, edits = self._write_canaries()
            images, present = pa.concat_tables([images, canaries]), np.append(present, np.ones(CANARIES, bool))
            sample = np.sort(self._rng.permutation(self.distinct)[:MAX_CALIBRATION])
        rows = self._examine(images, present, "Reading the synthetic images")
        usable = self.matcher.usable[rows]
        match, similarity = np.full(len(rows), -1), np.zeros(len(rows))
        match[usable], similarity[usable] = closest(
            self.matcher, rows[usable], self.originals, None, "Comparing with originals"
        )
        real = closest(self.matcher, sample, self.distinct, self.copy_group, "Comparing originals with each other")
        measured = self.perceptual(
            np.append(rows, sample), np.append(match, real[0]), np.append(similarity, real[1]), "MS-SSIM and LPIPS"
        )
        found, among = measured[: len(rows)], measured[len(rows) :]
        self.thresholds = self.thresholds or Thresholds.among(
            among[(among.original >= 0) & (among.similarity < FLOORS[NEAR])]
        )
        reason = self.thresholds.reasons(found)
        if calibrating:
            self.canaries = canary_check(edits, reason[count:].astype(bool))
        for image, original in zip(*self._same_faces(rows), strict=True):
            if reason[at := image - rows[0]] is None:
                reason[at], found.original[at] = "the face of a person in the originals", original
        reason[np.isin(rows, self.seen.filter(self.seen["blank"])["row"])] = "blank"
        reason[~usable] = "broken"
        return Screening(rows[:count], reason[:count], found[:count])

    def repeats(self, earlier: Sequence[int], rows: np.ndarray) -> np.ndarray:
        """Which of `rows` copy one of `earlier`, or one that comes before them."""
        stage = np.full(len(self.files), -1)
        stage[[*earlier, *rows]] = 0
        pairs = self.matcher.search(stage, ALLOWANCE, FLOORS[NEAR]) if len(rows) else self.among_originals[:0]
        group = components(len(stage), pairs[pairs.similarity >= FLOORS[NEAR]].links)
        return first_of_each(group, np.arange(len(stage)))[rows] != rows
