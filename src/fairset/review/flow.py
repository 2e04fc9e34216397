"""What every queue has in common: items in order, filters on them, and the raters' answers."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from fairset.errors import InputError
from fairset.review import figures
from fairset.review.answers import Answers
from fairset.review.run import Run
from fairset.review.store import Decision, Decisions

ITEMS_AHEAD = 3
# No screen shows more of an image than this.
MAX_SIDE = 2048
SHOWN = {"mine": "Open for me", "anyone": "Open for everyone", "disputed": "Raters disagree"}


@dataclass
class Result:
    """What a queue's answers come to, for the app, the report and the terminal alike."""

    title: str
    headline: str
    passed: bool | None = None
    notes: list[str] = field(default_factory=list)
    tables: list[list[list[str]]] = field(default_factory=list)  # Each begins with its header.
    figures: dict[str, Any] = field(default_factory=dict)


def row_of(table: pa.Table, position: int) -> dict[str, Any]:
    return table.slice(position, 1).to_pylist()[0]


def rows_of(table: pa.Table, positions: list[int] | np.ndarray) -> list[dict[str, Any]]:
    return table.take(np.array(positions, int)).to_pylist()


def equals(column: pa.ChunkedArray, value: str) -> np.ndarray:
    return pc.equal(column, value).fill_null(False).to_numpy()


def screen_sized(image: Image.Image) -> Image.Image:
    image.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.BILINEAR)
    return image


class Flow:
    name: ClassVar[str]
    title: ClassVar[str]
    choices: ClassVar[tuple[str, ...]]

    def __init__(self, run: Run, store: Decisions, keys: pa.ChunkedArray) -> None:
        self.run, self.store, self.keys = run, store, keys
        self._answers = Answers(self.name, keys, self.vote)
        self._on_screen: dict[str, int] = {}  # Each rater's item.

    @property
    def answers(self) -> Answers:
        self._answers.follow(self.store)
        return self._answers

    def vote(self, position: int, decision: Decision) -> str:
        """Two raters agree if their votes are equal."""
        return decision.answer

    def about(self) -> dict[str, Any]:
        """What the page needs once: `filters` maps each filter to its values, of which the first is the default."""
        return {"filters": {}}

    def queue(self, filters: dict[str, str]) -> np.ndarray:
        """The positions of the items to ask about, rising."""
        raise NotImplementedError

    def done(self, rater: str) -> np.ndarray:
        return self.answers.by(rater)

    def item(self, position: int) -> dict[str, Any]:
        """What the page shows."""
        raise NotImplementedError

    def picture_names(self, position: int) -> list[str]:
        """What the page may ask `picture` for."""
        return ["scene"]

    def picture(self, position: int, name: str) -> Image.Image:
        raise NotImplementedError

    def status(self) -> str:
        return ""

    def checked(self, position: int, answer: str, detail: Any) -> Any:
        """The detail to store with an answer."""
        return None

    def result(self) -> Result | None:
        raise NotImplementedError

    def decide(self, position: int, rater: str, answer: str, detail: Any = None) -> None:
        if answer not in self.choices or not 0 <= position < len(self.keys):
            raise InputError(f"Expected one of {', '.join(self.choices)} for an item of this queue.")
        self.store.add(self.name, self.keys[position].as_py(), rater, answer, self.checked(position, answer, detail))

    def undo(self, rater: str) -> int | None:
        """Takes back the rater's last decision, and returns its item."""
        if not (last := self.answers.last_of(rater)):
            return None
        self.store.undo(last[1])
        return last[0]

    def window(self, rater: str, filters: dict[str, str], at: int, move: str) -> dict[str, Any]:
        """The item that `move` leads to from position `at`, and the open ones after it, to be loaded ahead."""
        answers, queue, shown = self.answers, self.queue(filters), filters.get("show")
        if shown == "disputed":
            queue = queue[answers.disputed[queue]]
        done = self.done(rater)[queue] | (answers.by_anyone[queue] & (shown == "anyone"))
        waiting = queue if shown == "disputed" else queue[~done]
        if shown == "anyone":  # Or two raters who start together would be given the same items all along.
            free = waiting[~np.isin(waiting, [item for name, item in self._on_screen.items() if name != rater])]
            waiting = free if len(free) else waiting
        current = {
            "open": [*waiting[waiting >= at][:1], *waiting[:1]],
            "next": [*queue[queue > at][:1], *queue[-1:]],
            "previous": [*queue[queue < at][-1:], *queue[:1]],
            "here": [at] if 0 <= at < len(self.keys) else [],
        }[move][:1]
        self._on_screen[rater] = int(current[0]) if current else -1
        ahead = waiting[waiting > current[0]][:ITEMS_AHEAD].tolist() if current else []
        return {
            "item": self._with_answers(int(current[0]), rater) if current else None,
            "ahead": [{"position": position, "pictures": self.picture_names(position)} for position in ahead],
            "place": int(np.searchsorted(queue, current[0])) + 1 if current else None,
            "total": len(queue),
            "done": int(done.sum()),
            "status": self.status(),
        }

    def _with_answers(self, position: int, rater: str) -> dict[str, Any]:
        latest = self._answers.latest.get(position, {})
        # What others said stays hidden until it can no longer sway this rater.
        others = self._answers.votes(position) if rater in latest or self._answers.disputed[position] else {}
        return self.item(position) | {
            "position": position,
            "pictures": self.picture_names(position),
            "mine": {"answer": latest[rater].answer, "detail": latest[rater].details} if rater in latest else None,
            "others": [[name, vote] for name, vote in others.items() if name != rater],
        }

    def with_raters(self, result: Result) -> Result:
        """Adds who answered, and how far they agree."""
        answers = self.answers
        raters, pairs = answers.raters(), figures.agreement(map(answers.votes, answers.shared()))
        ties = len(answers.latest) - len(answers.settled)
        result.figures |= {"raters": dict(raters), "agreement": pairs, "ties": ties}
        result.notes.append(f"Answers by {', '.join(f'{name} ({count:,})' for name, count in raters.most_common())}.")
        if pairs:
            rows = [
                [
                    " and ".join(pair["raters"]),
                    f"{pair['items']:,}",
                    f"{pair['agreement']:.1%}",
                    "undefined" if pair["kappa"] is None else f"{pair['kappa']:.2f}",
                ]
                for pair in pairs
            ]
            result.tables.append([["Raters", "Items in common", "Agreement", "Cohen's kappa"], *rows])
        return result
