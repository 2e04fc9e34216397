"""The visual Turing test: of 100 images half are synthetic, and a rater has 10 minutes to pick those."""

import io
import random
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from PIL import Image, ImageOps

from fairset.data.images import UnreadableImage
from fairset.errors import InputError
from fairset.review import figures
from fairset.review.flow import Result
from fairset.review.privacy import PrivacyFlow

HALF, MIN_HALF = 50, 10
SECONDS = 600
MAX_SIDE = 384
LOW, HIGH = 0.3, 0.7


@dataclass
class Sitting:
    id: str
    rater: str
    started: datetime
    images: list[tuple[bool, int]]  # Whether each is synthetic, and its row. This never leaves the server.
    known: int  # How many of them the rater had seen in the privacy review.
    picks: list[int]
    handed_in: bool = False

    @property
    def half(self) -> int:
        return len(self.images) // 2

    @property
    def seconds_left(self) -> float:
        return 0 if self.handed_in else max(0, SECONDS - (datetime.now(UTC) - self.started).total_seconds())

    @property
    def counts(self) -> bool:
        """With too few picks any rater scores about 50%, which would pass."""
        return not self.seconds_left and len(self.picks) == self.half

    def score(self) -> dict[str, Any]:
        hits = sum(self.images[pick][0] for pick in self.picks)
        return {
            "rater": self.rater,
            "images": len(self.images),
            "accuracy": hits / self.half,
            "passed": LOW <= hits / self.half <= HIGH,
            "p_value": figures.picking_p_value(hits, self.half),
            "seen_before": self.known,
        }


def _alike(pictures: list[Image.Image]) -> list[bytes]:
    """Squares of one size with the same compression marks, in files of one length that hold nothing but pixels."""
    side, files = min(MAX_SIDE, *(min(picture.size) for picture in pictures)), []
    for picture in pictures:
        square = ImageOps.fit(picture, (side, side), Image.Resampling.LANCZOS)
        Image.frombytes("RGB", square.size, square.tobytes()).save(lossy := io.BytesIO(), "JPEG", quality=85)
        Image.open(lossy).save(plain := io.BytesIO(), "BMP")
        files.append(plain.getvalue())
    return files


class TuringTest:
    name, title = "turing", "Turing test"

    def __init__(self, privacy: PrivacyFlow) -> None:
        self._privacy, self._store = privacy, privacy.store
        self._rows = {True: list(range(int(privacy.accepted.sum()))), False: list(range(len(privacy.originals)))}
        self._files: dict[str, list[bytes]] = {}  # Made all at once, so that no image takes longer to arrive.

    def about(self) -> dict[str, Any]:
        return {"filters": {}, "half": min(HALF, *map(len, self._rows.values())), "seconds": SECONDS}

    def sittings(self) -> dict[str, Sitting]:
        """Each rater's latest."""
        found: dict[str, Sitting] = {}
        for row in self._store.between(self.name, 0, self._store.version):
            if row.answer == "start":
                started = datetime.fromisoformat(row.time)
                found[row.item] = Sitting(row.item, row.rater, started, **row.details, picks=[])
            elif row.answer == "picks":
                found[row.item].picks = row.details
            else:
                found[row.item].handed_in = True
        return {sitting.rater: sitting for sitting in found.values()}

    def _load(self, synthetic: bool, row: int) -> Image.Image:
        picture = (self._privacy.synthetic if synthetic else self._privacy.original)(row, 4 * MAX_SIDE**2)
        return ImageOps.fit(picture, (min(2 * MAX_SIDE, *picture.size),) * 2, Image.Resampling.LANCZOS)

    def _draw(self, synthetic: bool, seen: set[int]) -> list[tuple[bool, int, Image.Image]]:
        rows, drawn = random.SystemRandom().sample(self._rows[synthetic], len(self._rows[synthetic])), []
        for row in sorted(rows, key=seen.__contains__)[: 2 * HALF]:
            try:
                drawn.append((synthetic, row, self._load(synthetic, row)))
            except UnreadableImage:
                continue
            if len(drawn) == HALF:
                break
        return drawn

    def _start(self, rater: str) -> None:
        seen = dict(zip((True, False), map(set, self._privacy.seen_by(rater)), strict=True))
        made, real = (self._draw(synthetic, rows) for synthetic, rows in seen.items())
        if (half := min(len(made), len(real))) < MIN_HALF:
            raise InputError(
                f"The test needs {MIN_HALF} accepted images and originals, and finds {len(made)} and {len(real)}."
            )
        drawn, id = random.SystemRandom().sample(made[:half] + real[:half], 2 * half), secrets.token_hex(8)
        self._files[id] = _alike([picture for _, _, picture in drawn])
        images = [(synthetic, row) for synthetic, row, _ in drawn]
        known = sum(row in seen[synthetic] for synthetic, row in images)
        self._store.add(self.name, id, rater, "start", {"images": images, "known": known})

    def decide(self, position: int, rater: str, answer: str, detail: Any = None) -> None:
        sitting = self.sittings().get(rater)
        if answer == "start":
            if sitting and sitting.counts:
                raise InputError("Each rater takes the test once.")
            if not sitting or not sitting.seconds_left:
                self._start(rater)
        elif not sitting or not sitting.seconds_left:
            raise InputError("The time is up.")
        elif answer == "pick" and 0 <= position < len(sitting.images):
            if len(picks := sorted({position} ^ set(sitting.picks))) > sitting.half:
                raise InputError(f"You have picked {sitting.half} already. Take one back first.")
            self._store.add(self.name, sitting.id, rater, "picks", picks)
        elif answer == "hand in" and len(sitting.picks) == sitting.half:
            self._store.add(self.name, sitting.id, rater, answer)
        else:
            raise InputError(f"Pick {sitting.half} images, and then hand them in.")

    def window(self, rater: str, *_: Any) -> dict[str, Any]:
        if not (sitting := self.sittings().get(rater)):
            return {"state": "new"}
        if not sitting.seconds_left:
            self._files.pop(sitting.id, None)
            return {"state": "done", "score": sitting.score()} if sitting.counts else {"state": "incomplete"}
        if sitting.id not in self._files:  # The server was restarted.
            self._files[sitting.id] = _alike([self._load(*image) for image in sitting.images])
        shown = {"id": sitting.id, "images": len(sitting.images), "picks": sitting.picks}
        return {"state": "running", "seconds_left": sitting.seconds_left} | shown

    def file(self, position: int, id: str) -> bytes:
        return self._files[id][position]

    def result(self) -> Result | None:
        if not (scores := [sitting.score() for sitting in self.sittings().values() if sitting.counts]):
            return None
        mean = round(sum(score["accuracy"] for score in scores) / len(scores), 6)
        rows = [
            [
                s["rater"],
                str(s["images"]),
                f"{s['accuracy']:.0%}",
                "yes" if s["passed"] else "no",
                f"{s['p_value']:.2g}",
            ]
            for s in scores
        ]
        notes = [
            "The p-value is the chance that guessing ends at least this far from 50%. A pass may still beat chance."
        ]
        notes += [
            f"{score['rater']} had seen {score['seen_before']} of the images in the privacy review."
            for score in scores
            if score["seen_before"]
        ]
        passed = LOW <= mean <= HIGH
        return Result(
            self.title,
            f"Raters were {mean:.0%} right on average, which {'passes' if passed else 'fails'} the 30 to 70% rule",
            passed,
            notes,
            [[["Rater", "Images", "Accuracy", "Within 30 to 70%", "p-value"], *rows]],
            {"accuracy": mean, "raters": scores},
        )
