"""The pool images that stand in for removed test images. A skipped one makes way for a spare."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow.compute as pc
from PIL import Image

from fairset.data.images import UnreadableImage, decode
from fairset.review.duplicates import DuplicateFlow
from fairset.review.flow import Flow, Result, row_of, screen_sized


class ReplacementFlow(Flow):
    name, title = "replacements", "Replacements"
    choices = ("approve", "skip")

    def __init__(self, duplicates: DuplicateFlow) -> None:
        self._duplicates, self.candidates = duplicates, duplicates.run.table("candidates")
        self._classes = self.candidates["label"].to_pylist()
        super().__init__(duplicates.run, duplicates.store, self.candidates["image"])

    def _needed(self) -> Counter[str | None]:
        removed = self._duplicates.images_now().filter(pc.field("removed") & (pc.field("split") == "test"))
        return Counter(removed["label"].to_pylist())

    def chosen(self) -> list[int]:
        """The candidates to use: approved ones first, then those that no one has seen. A tie counts as a skip."""
        answers, needed, chosen = self.answers, self._needed(), []
        approved = [at for at, decision in sorted(answers.settled.items()) if decision.answer == "approve"]
        for position in [*approved, *np.flatnonzero(~answers.by_anyone).tolist()]:
            if needed[self._classes[position]] > 0:
                needed[self._classes[position]] -= 1
                chosen.append(position)
        return sorted(chosen)

    def queue(self, filters: dict[str, str]) -> np.ndarray:
        return np.union1d(np.array(self.chosen(), int), np.flatnonzero(self.answers.by_anyone))

    def status(self) -> str:
        lacking = self._needed().total() - len(self.chosen())
        return f"No candidate is left for {lacking:,} removed test images" if lacking else ""

    def item(self, position: int) -> dict[str, Any]:
        candidate, about = row_of(self.candidates, position), self._duplicates.gallery.about
        neighbours = [about(near["row"]) | {"distance": 1 - near["similarity"]} for near in candidate["neighbours"]]
        return {"images": [{"image": candidate["image"], "split": "pool", "label": candidate["label"]}, *neighbours]}

    def picture_names(self, position: int) -> list[str]:
        return [str(n) for n in range(1 + len(self.candidates["neighbours"][position]))]

    def picture(self, position: int, name: str) -> Image.Image:
        candidate = row_of(self.candidates, position)
        if name != "0":
            return screen_sized(decode(self._duplicates.gallery.content(candidate["neighbours"][int(name) - 1]["row"])))
        try:
            return screen_sized(decode(self.run.content(candidate)))
        except UnreadableImage:
            return decode(candidate["thumbnail"])

    def result(self) -> Result | None:
        answers = self.answers
        if not answers.latest:
            return None
        chosen, needed = self.chosen(), self._needed().total()
        approved = int(answers.by_anyone[chosen].sum())
        skipped = len(answers.latest) - sum(decision.answer == "approve" for decision in answers.settled.values())
        result = Result(
            self.title,
            f"{approved:,} of {needed:,} replacements approved",
            notes=[
                f"Skipped: {skipped:,}. Not seen yet: {len(chosen) - approved:,}. Lacking: {needed - len(chosen):,}."
            ],
            figures={"needed": needed, "approved": approved, "skipped": skipped, "lacking": needed - len(chosen)},
        )
        return self.with_raters(result)
