"""The settings of `fairset serve`."""

from pydantic import Field, ValidationInfo, field_validator

from fairset.jobs.settings.common import Location, Settings


class AppSettings(Settings):
    """The `args` of a Serve config file."""

    runs: list[str] = Field(
        [],
        description="A clean run, a synth run, and dedup runs or indexes as read-only collections. "
        "A collection is called after its folder, or named as NAME=FOLDER.",
    )
    writable: list[str] = Field(
        [],
        description="[NAME=]FOLDER: a collection that takes additions and removals. "
        "A dedup run, an index or a new folder. Repeatable.",
    )
    token_file: Location | None = Field(
        None, description="By default FAIRSET_TOKEN, or else ~/.config/fairset/token. A missing file is made."
    )
    min_replicas: int = Field(1, ge=1, description="For each deployment but generation, which scales from zero.")
    max_replicas: int | None = Field(
        None, ge=1, description="For each model. By default its share of the GPUs, or without any one for each core."
    )
    gpus: float | None = Field(
        None, ge=0, le=1, description="For each replica. By default 1, or a fraction if there are too few."
    )
    spare_gpu: bool = Field(
        False, description="A GPU is always free, or the cluster adds one, so a new model can load beside the old."
    )
    idle_seconds: float = Field(300, ge=0, description="How long a replica that is not needed stays.")
    queue: int = Field(32, ge=1, le=256, description="Requests that may wait for each model. More are refused.")

    @field_validator("max_replicas")
    @classmethod
    def _not_below_the_least(cls, most: int | None, info: ValidationInfo) -> int | None:
        if most and most < info.data.get("min_replicas", 1):
            raise ValueError("it is below --min-replicas")
        return most


class ServeSettings(AppSettings):
    port: int = Field(9000, ge=1, le=65535, description="For gRPC, on every interface.")
    http_port: int = Field(9001, ge=1, le=65535, description="For /ready and /metrics.")
    http_host: str = Field("127.0.0.1", description="The interface of --http-port.")
    address: str | None = Field(None, description="A Ray cluster. By default RAY_ADDRESS, or else an embedded one.")
