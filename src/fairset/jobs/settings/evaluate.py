"""The settings of `fairset evaluate`."""

from pydantic import Field

from fairset.jobs.settings.clean import Profile
from fairset.jobs.settings.common import Encoding, Location, Settings
from fairset.jobs.settings.job import ClusterSettings


class _Evaluation(Settings):
    run: Location = Field(description="A finished clean or dedup run.")
    predictions: list[Location] = Field(
        [], description="Dedup: one model's CSV or Parquet file, with the columns image and prediction. Repeatable."
    )
    encoding: Encoding = Field("utf-8", description="Dedup: the CSV files' text encoding.")
    profile: Profile = Field(
        "heads", description="Clean: the detector to train. heads, faster-rcnn, retinanet, fcos, or a YAML file."
    )
    seeds: int = Field(3, ge=1, le=20, description="Clean: how many detectors to train on each round's data.")
    trusted: Location | None = Field(
        None, description="Clean: better labels for the same images. They are tested against, and get a row too."
    )
    beside: list[Location] = Field([], description="Clean: another run on the same labels, for more rows. Repeatable.")


class EvaluateSettings(ClusterSettings, _Evaluation):
    pass
