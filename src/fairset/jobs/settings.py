"""Each command's settings. The command line and the Python functions are both made from these."""

import codecs
import os
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from fairset.data.source import Source
from fairset.errors import InputError


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name} is not an encoding; try utf-8, cp949 or utf-16") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fairset"


Location = Annotated[Path, AfterValidator(lambda path: Path(os.path.normpath(path.expanduser().absolute())))]
Encoding = Annotated[str, AfterValidator(_encoding)]
LinkImages = Annotated[bool, Field(description="Link to the input's images in the exported set, and copy none.")]
Pattern = Annotated[str, AfterValidator(_pattern)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def checked(cls, **values: Any) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            causes = (
                f"{str(e['loc'][0]).replace('_', '-')}: {e['msg'].removeprefix('Value error, ')}"
                for e in error.errors()
            )
            raise InputError("; ".join(causes) + ".") from None


class ReadSettings(Settings):
    dataset: Location = Field(description="A folder or a file. Its format is recognised.")
    images: Location | None = Field(None, description="The images' folder, if they are not with the labels.")
    encoding: Encoding = Field("utf-8", description="The label files' text encoding.")

    def source(self) -> Source:
        return Source(self.dataset, self.images, self.encoding)


class ConvertSettings(ReadSettings):
    to: Literal["coco", "yolo", "voc", "kitti"] = Field(description="The format to write.")
    out: Location = Field(description="A new or empty folder.")


class JobSettings(ReadSettings):
    # These change how a run is carried out, not what it finds, so a resumed run may differ in them.
    incidental: ClassVar = {"out", "address", "cache_dir", "cache_gb", "quiet"}

    out: Location = Field(description="The run's folder. The same command resumes it.")
    group_by: Pattern | None = Field(
        None,
        description="A regular expression. Names in which it matches the same text form a group, such as a video.",
    )
    seed: int = Field(0, ge=0, lt=1 << 31, description="Seeds every random choice.")
    address: str | None = Field(None, description="A Ray cluster. By default RAY_ADDRESS, or else an embedded one.")
    quiet: bool = Field(False, description="Show no progress.")


class DetectorSettings(JobSettings):
    input_size: int | None = Field(
        None,
        ge=128,
        le=2048,
        description="Images are scaled to the area of a square of this side. By default it fits the boxes.",
    )
    cache_dir: Location = Field(
        default_factory=cache_folder, description="Where features are kept. By default under XDG_CACHE_HOME."
    )
    cache_gb: float = Field(10, ge=0, description="The cap on the feature cache.")


class CleanSettings(DetectorSettings):
    link_images: LinkImages = False
    predictions: list[Location] = Field(
        [],
        description="Out-of-sample predictions to judge with: COCO results or a YOLO folder. Repeatable.",
    )
    policy: Literal["fix", "drop"] = Field("fix", description="Apply near-certain repairs, or delete flagged frames.")
    target: float = Field(0.95, gt=0, le=1, description="The semantic accuracy at which no further round runs.")
    rounds: int = Field(3, ge=1, le=20, description="The most rounds to run.")
    max_drop: float = Field(
        0.2, ge=0, lt=1, description="The largest share of the editable frames that may be deleted."
    )
    edit_eval_splits: bool = Field(False, description="Repair or delete in the validation and test splits too.")
    folds: int = Field(3, ge=2, le=10, description="Parts to cross-validate over.")


def _limit(text: str) -> str:
    if not re.fullmatch(r"(leaks|duplicates)(=\d+(\.\d+)?%?)?|source-leaks(=\d+)?", text):
        raise ValueError(f"expected leaks, duplicates or source-leaks, alone or as in leaks=5 or leaks=1%; got {text}")
    return text


def _model(name: str) -> str:
    return str(Path(name).absolute()) if name not in ("default", "cnn") and Path(name).is_dir() else name


Model = Annotated[str, AfterValidator(_model)]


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


class EvaluateSettings(Settings):
    run: Location = Field(description="A finished dedup run.")
    predictions: list[Location] = Field(
        min_length=1, description="One model's CSV or Parquet file, with the columns image and prediction. Repeatable."
    )
    encoding: Encoding = Field("utf-8", description="The CSV files' text encoding.")
