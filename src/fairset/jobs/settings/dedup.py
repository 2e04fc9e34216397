"""The settings of `fairset dedup`."""

import re
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from fairset.jobs.settings.common import LinkImages, Location, Model
from fairset.jobs.settings.job import JobSettings


def _limit(text: str) -> str:
    if not re.fullmatch(r"(leaks|duplicates)(=\d+(\.\d+)?%?)?|source-leaks(=\d+)?", text):
        raise ValueError(f"expected leaks, duplicates or source-leaks, alone or as in leaks=5 or leaks=1%; got {text}")
    return text


class DedupSettings(JobSettings):
    incidental: ClassVar = JobSettings.incidental | {"fail_on"}

    link_images: LinkImages = False
    test: Location | None = Field(None, description="A test set. All of DATASET then counts as training data.")
    test_images: Location | None = Field(None, description="The test images' folder. By default --images.")
    encoder: Model = Field(
        "default", description="default, cnn (trained on the train split), or a timm or transformers model or folder."
    )
    flag_similar: bool = Field(False, description="Count very similar images as duplicates too.")
    replace_from: Location | None = Field(None, description="A pool of images to replace removed test images from.")
    resplit: bool = Field(False, description="Also write the set in new splits that keep each video or scene whole.")
    fail_on: list[Annotated[str, AfterValidator(_limit)]] = Field(
        [], description="Exit with 3 on any leaks, duplicates or source-leaks, or on more than leaks=5 or leaks=1%."
    )

    @field_validator("resplit")
    @classmethod
    def _one_set_only(cls, resplit: bool, info: ValidationInfo) -> bool:
        if resplit and info.data.get("test"):
            raise ValueError("it writes one data set, so it can't go with --test. See new_split in images.parquet")
        return resplit
