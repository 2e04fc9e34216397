"""The settings of `fairset review` and `fairset export`."""

from typing import Self

from pydantic import Field, model_validator

from fairset.jobs.settings.common import LinkImages, Location, Settings

MOVED = "Where the run's {} lies now, if it has moved."


class RunSettings(Settings):
    run: Location = Field(description="A finished clean, dedup, validate or synth run.")


class MovedInputs(Settings):
    dataset: Location | None = Field(None, description=MOVED.format("DATASET"))
    images: Location | None = Field(None, description=MOVED.format("folder of images"))
    test: Location | None = Field(None, description=MOVED.format("--test"))
    test_images: Location | None = Field(None, description=MOVED.format("--test-images"))
    replace_from: Location | None = Field(None, description=MOVED.format("--replace-from"))
    real: Location | None = Field(None, description=MOVED.format("--real"))
    real_images: Location | None = Field(None, description=MOVED.format("--real-images"))


class ReviewSettings(MovedInputs, RunSettings):
    port: int = Field(0, ge=0, lt=1 << 16, description="The port on 127.0.0.1. By default a free one.")
    no_browser: bool = Field(False, description="Print the link, and don't open it.")


class ExportSettings(MovedInputs, RunSettings):
    out: Location = Field(description="A new or empty folder.")
    flagged: bool = Field(False, description="Write the flagged items, as CSV and for CVAT, in place of the data set.")
    rework: bool = Field(
        False, description="Write a clean run's rework package for a vendor, in place of the data set."
    )
    link_images: LinkImages = False

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.flagged and self.rework:
            raise ValueError("--flagged and --rework write different folders; choose one")
        return self
