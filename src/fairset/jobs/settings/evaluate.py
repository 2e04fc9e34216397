"""The settings of `fairset evaluate`."""

from pydantic import Field

from fairset.jobs.settings.common import Encoding, Location, Settings


class EvaluateSettings(Settings):
    run: Location = Field(description="A finished dedup run.")
    predictions: list[Location] = Field(
        min_length=1, description="One model's CSV or Parquet file, with the columns image and prediction. Repeatable."
    )
    encoding: Encoding = Field("utf-8", description="The CSV files' text encoding.")
