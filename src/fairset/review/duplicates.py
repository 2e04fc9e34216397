"""The ciFAIR review: pairs by rising distance until the stop, and then a sample of those beyond it."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from fairset.data.images import decode
from fairset.duplicates.alignment import Picture
from fairset.duplicates.difference import aligned_difference
from fairset.duplicates.store import Glimpse
from fairset.duplicates.verification import GRADES, NEAR, SIMILAR
from fairset.review import figures
from fairset.review.flow import Flow, Result, equals, row_of, screen_sized
from fairset.review.gallery import Gallery
from fairset.review.run import Run
from fairset.review.store import Decisions

STOP_AFTER = 20
# Duplicates that the stop misses lie mostly just beyond it, so the pairs there are sampled more densely.
BAND_ENDS, PER_BAND = (100, 1000), 15
SCOPES = ("all", "across splits", "within a split")


def _keys(pairs: pa.Table) -> pa.ChunkedArray:
    def side(split: str, image: str) -> pa.ChunkedArray:
        return pc.binary_join_element_wise(pairs[split], pairs[image], ": ", null_handling="skip")

    return pc.binary_join_element_wise(side("split", "image"), side("match_split", "match"), " | ")


class PairFlow(Flow):
    choices = GRADES

    def __init__(self, run: Run, store: Decisions, pairs: pa.Table, gallery: Gallery) -> None:
        self.pairs, self.gallery = pairs, gallery
        self.copy_grades = GRADES[: 1 + (SIMILAR if run.settings["flag_similar"] else NEAR)]
        super().__init__(run, store, _keys(pairs))

    def item(self, position: int) -> dict[str, Any]:
        pair = row_of(self.pairs, position)
        return {
            "images": [self.gallery.about(pair[side]) for side in ("row", "match_row")],
            "distance": 1 - pair["similarity"],
            "grade": pair["grade"],
        }

    def picture_names(self, position: int) -> list[str]:
        return ["image", "match", "difference"]

    def picture(self, position: int, name: str) -> Image.Image:
        pair = row_of(self.pairs, position)
        if name != "difference":
            return screen_sized(decode(self.gallery.content(pair["row" if name == "image" else "match_row"])))
        a, b = (Glimpse.of(self.gallery.content(pair[side])) for side in ("row", "match_row"))
        return Image.fromarray(aligned_difference(Picture(a.pixels, a.size), Picture(b.pixels, b.size)))


class DuplicateFlow(PairFlow):
    name, title = "duplicates", "Duplicates"

    def __init__(self, run: Run, store: Decisions) -> None:
        super().__init__(run, store, run.table("pairs"), Gallery(run))
        self._across = pc.not_equal(self.pairs["split"], self.pairs["match_split"]).fill_null(False).to_numpy()
        self._findings = self.pairs["flagged"].to_numpy(), self.gallery.images
        self.beyond = BeyondFlow(self)

    def about(self) -> dict[str, Any]:
        return {"filters": {"pairs": SCOPES, "graded": ["any", *GRADES]}}

    def stop(self) -> tuple[int | None, int]:
        """The position of the last pair to review, if the stop is reached; and the "different" ones in a row so far."""
        answered = np.flatnonzero(self.answers.by_anyone)
        counted = np.arange(1, len(answered) + 1)
        streaks = counted - np.maximum.accumulate(np.where(self.answers.settled_as("different")[answered], 0, counted))
        if len(stops := answered[streaks == STOP_AFTER]):
            return int(stops[0]), STOP_AFTER
        return None, int(streaks[-1]) if len(streaks) else 0

    def queue(self, filters: dict[str, str]) -> np.ndarray:
        everything = np.ones(len(self.pairs), bool)
        scopes = dict(zip(SCOPES, (everything, self._across, ~self._across), strict=True))
        chosen, stop = scopes.get(filters.get("pairs", ""), everything), self.stop()[0]
        if grade := filters.get("graded"):
            chosen = chosen & equals(self.pairs["grade"], grade)
        return np.flatnonzero(chosen if stop is None else chosen[: stop + 1])

    def status(self) -> str:
        stop, streak = self.stop()
        return f"{streak} of {STOP_AFTER} “different” in a row" + ("" if stop is None else ": the stop is reached")

    def graded(self, *grades: str) -> np.ndarray:
        """The pairs that people have given one of these grades, here or else beyond the stop."""
        here = self.answers
        return np.where(here.settled_as(*GRADES), here.settled_as(*grades), self.beyond.answers.settled_as(*grades))

    def images_now(self) -> pa.Table:
        """The run's images.parquet, with people's grades in place of the program's."""
        flagged = np.where(self.graded(*GRADES), self.graded(*self.copy_grades), self.pairs["flagged"].to_numpy())
        if (flagged != self._findings[0]).any():
            self._findings = flagged, self._regrouped(self.pairs.filter(flagged))
        return self._findings[1]

    def _regrouped(self, copies: pa.Table) -> pa.Table:
        # These bring SciPy's graphs, which take too long to load at the start.
        from fairset.duplicates.findings import STAGES, conclude
        from fairset.duplicates.pairs import Pairs

        images = self.gallery.images
        stage = pc.index_in(images["split"], pa.array(STAGES)).fill_null(0).to_numpy()
        pairs = Pairs.identical(copies["row"].to_numpy(), copies["match_row"].to_numpy())
        findings = conclude(pairs, 1, stage, np.argsort(images["keeping_rank"]), np.zeros((0, 2), int))
        columns = {
            "keeper": images["image"].take(findings.keeper),
            "keeper_split": images["split"].take(findings.keeper),
            "removed": pa.array(findings.removed),
            "leaked": pa.array(findings.leaked),
        }
        for name, values in columns.items():
            images = images.set_column(images.schema.get_field_index(name), name, values)
        return images.drop_columns("grade")

    def result(self) -> Result | None:
        if not self.answers.latest:
            return None
        images, grades, summary = self.images_now(), {grade: self.graded(grade) for grade in GRADES}, self.run.summary
        duplicates, leaks = (int(images[name].to_numpy().sum()) for name in ("removed", "leaked"))
        ours = {grade: equals(self.pairs["grade"], grade) for grade in GRADES}
        rows = [[grade, *(f"{(ours[grade] & theirs).sum():,}" for theirs in grades.values())] for grade in GRADES]
        stop = self.stop()[0]
        notes = [
            f"The run had found {summary['duplicates']:,} and {summary['leaks']:,}. Pairs graded "
            f"{' or '.join(self.copy_grades)} count, and those that no one has settled keep the program's grade.",
            "The stop is not reached yet." if stop is None else f"The review stopped at pair {stop + 1:,}.",
        ]
        result = Result(
            self.title,
            f"{duplicates:,} duplicates, {leaks:,} of them leaked across splits",
            notes=notes,
            tables=[[["The program's grade", *(f"People: {grade}" for grade in GRADES)], *rows]],
            figures={
                "duplicates": duplicates,
                "leaks": leaks,
                "grades": {grade: int(pairs.sum()) for grade, pairs in grades.items()},
                "stopped_at": None if stop is None else stop + 1,
            },
        )
        return self.with_raters(result)


class BeyondFlow(PairFlow):
    name, title = "beyond", "Beyond the stop"

    def __init__(self, main: DuplicateFlow) -> None:
        super().__init__(main.run, main.store, main.pairs, main.gallery)
        self._main = main
        # Each pair keeps its lot, so the sample barely changes if the stop moves.
        self._lots = np.random.default_rng(self.run.settings["seed"]).random(len(self.pairs))

    def _bands(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each band's positions, and its sample."""
        if (stop := self._main.stop()[0]) is None:
            return []
        bands = [band for band in np.split(np.arange(stop + 1, len(self.pairs)), BAND_ENDS) if len(band)]
        return [(b, np.sort(b[np.argpartition(self._lots[b], min(PER_BAND, len(b)) - 1)[:PER_BAND]])) for b in bands]

    def queue(self, filters: dict[str, str]) -> np.ndarray:
        return np.concatenate([np.zeros(0, int), *(sample for _, sample in self._bands())])

    def status(self) -> str:
        if self._main.stop()[0] is None:
            return f"This sample is drawn once {STOP_AFTER} pairs in a row were “different”"
        return "A random sample, to estimate what the stop misses"

    def result(self) -> Result | None:
        settled, bands, rows = self.answers.settled, [], []
        for band, sample in self._bands():
            grades = [settled[at].answer for at in sample.tolist() if at in settled]
            bands.append((len(band), len(grades), sum(grade in self.copy_grades for grade in grades)))
            rows.append([f"{band[0] + 1:,} to {band[-1] + 1:,}", *map(str, bands[-1][1:])])
        if not any(seen for _, seen, _ in bands):
            return None
        result = Result(self.title, "The sample is not finished", tables=[[["Pairs", "Reviewed", "Duplicates"], *rows]])
        if all(seen for _, seen, _ in bands):
            left, pairs = figures.stratified_count(bands), sum(size for size, _, _ in bands)
            result.figures["duplicate_pairs"] = left
            result.headline = (
                "About {value:,.0f} ({low:,.0f} to {high:,.0f})".format(**left)
                + f" of the {pairs:,} pairs beyond the stop are duplicates"
            )
            result.notes.append("The interval is one of 95%. Copies that the search never paired are not in it.")
        return self.with_raters(result)
