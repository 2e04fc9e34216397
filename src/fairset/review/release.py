"""What people's decisions mean for a synthetic set: whether it may go out, and with which images."""

from pathlib import Path

import pyarrow as pa

from fairset.data import storage
from fairset.review.flow import Result
from fairset.review.privacy import PrivacyFlow
from fairset.review.turing import TuringTest


class Release:
    def __init__(self, privacy: PrivacyFlow, turing: TuringTest) -> None:
        self._privacy, self._turing, self._run = privacy, turing, privacy.run
        self.folder = self._run.path / "release"

    def verdict(self) -> Result:
        """Its `figures` have the `state`, which is one of those that a run may end with."""
        turing, left, by_run = self._turing.result(), self._privacy.still_open(), self._run.summary["release"]
        images = int(self._privacy.accepted.sum()) - len(self._privacy.recognised())
        if by_run == "withheld":
            state, headline = "withheld", "The release is withheld: a check of the run failed, which no review undoes"
        elif turing and not turing.passed:
            state, headline = "withheld", "The release is withheld: it failed the visual Turing test"
        elif not images:
            state, headline = "withheld", "The release is withheld: no image is left"
        elif by_run == "waiting" and left:
            state, headline = "waiting", f"The release is waiting: {left:,} images still need their privacy review"
        else:
            state, headline = "written", f"{images:,} images may be released"
        passed = None if state == "waiting" else state == "written"
        notes = [f"No one has looked at {left:,} borderline images."] if passed and left else []
        return Result("Release", headline, passed, notes, figures={"state": state, "images": images})

    def allowed(self) -> set[str]:
        accepted = self._privacy.keys.filter(self._privacy.accepted).to_pylist()
        return set(accepted) - self._privacy.recognised() if self.verdict().passed else set()

    def _present(self) -> dict[str, str]:
        """Each image's place in the run's folder. It is read anew, because another process may have written it."""
        rows = storage.read_table(self._run.path / "images.parquet", columns=["image", "released_as"]).drop_null()
        return dict(zip(*rows.to_pydict().values(), strict=True))

    def _note(self, places: dict[str, str]) -> None:
        images = storage.read_table(file := self._run.path / "images.parquet")
        column = pa.array([places.get(name) for name in images["image"].to_pylist()], pa.string())
        storage.write_table(
            file, images.set_column(images.schema.get_field_index("released_as"), "released_as", column)
        )

    def is_current(self) -> bool:
        return self._present().keys() == self.allowed()

    def write(self, out: Path) -> dict[str, str]:
        from fairset.synthesis.release import write_release

        accepted = self._privacy.images.filter(self._privacy.accepted).select(["image", "path"]).to_pylist()
        moved = {image["image"]: self._run.place(image["path"]) for image in accepted}
        return write_release(self._run.path, out, self._privacy.recognised(), moved)

    def withdraw(self, allowed: set[str]) -> None:
        """Takes what may no longer go out from the run's folder. That is quick, and needs none of the inputs."""
        if self._present().keys() - allowed:
            # The label files name every image, so the folder goes as a whole until it is written again.
            storage.remove(self.folder)
            self._note({})

    def update(self) -> None:
        """Makes the run's folder hold just what may go out."""
        self.withdraw(allowed := self.allowed())
        if allowed:
            self._note(self.write(self.folder))
