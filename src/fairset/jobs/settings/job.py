"""What the batch jobs share."""

from typing import ClassVar

from pydantic import Field

from fairset.data.storage import cache_folder
from fairset.jobs.settings.common import Location, Pattern, Settings
from fairset.jobs.settings.reading import ReadSettings


class ClusterSettings(Settings):
    """These change how work is carried out, not what it finds."""

    address: str | None = Field(
        None, description="A Ray cluster, or local. By default RAY_ADDRESS, or else this machine."
    )
    gpus: int | None = Field(
        None, ge=0, description="GPUs to use. By default all that the cluster has. An autoscaler starts the rest."
    )
    gpu_share: float = Field(1, ge=0.05, le=1, description="The share of a GPU that each model worker takes.")
    cache_dir: Location = Field(
        default_factory=cache_folder, description="Where work is kept for later runs. By default under XDG_CACHE_HOME."
    )
    cache_gb: float = Field(10, ge=0, description="The cap on each of the two caches: features and thumbnails.")
    quiet: bool = Field(False, description="Show no progress.")


class _RunSettings(ReadSettings):
    out: Location = Field(description="The run's folder. The same command resumes it.")
    group_by: Pattern | None = Field(
        None,
        description="A regular expression. Names in which it matches the same text form a group, such as a video.",
    )
    seed: int = Field(0, ge=0, lt=1 << 31, description="Seeds every random choice.")


class JobSettings(ClusterSettings, _RunSettings):
    # A resumed run may differ in these.
    incidental: ClassVar = {"out", *ClusterSettings.model_fields}


class DetectorSettings(JobSettings):
    input_size: int | None = Field(
        None,
        ge=128,
        le=2048,
        description="Images are scaled to the area of a square of this side. By default it fits the boxes.",
    )
