"""The settings of `fairset clean`."""

from typing import Literal

from pydantic import Field

from fairset.jobs.settings.common import LinkImages, Location
from fairset.jobs.settings.job import DetectorSettings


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
