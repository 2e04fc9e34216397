"""Detector profiles: which models vote in a cleaning run, and how each is set up. Nothing here imports torch."""

from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from fairset.data.storage import location
from fairset.errors import InputError

Side = Annotated[int, Field(ge=128, le=2048)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class HeadsProfile(_Strict):
    """The dense head and the region head, on frozen features."""

    kind: Literal["heads"] = "heads"

    @property
    def voters(self) -> list[str]:
        return ["dense head", "region head"]

    @property
    def box_weights(self) -> list[float]:
        return [0.15, 1]  # The region head places edges far better, above all on large objects.


class PretrainedProfile(_Strict):
    """A transformers detector, used as it is."""

    kind: Literal["transformers"] = "transformers"
    model: str = "facebook/detr-resnet-50"
    classes: dict[str, list[str]] = {}  # For a class of the data set, the detector's. Empty: matched by name.
    input_size: Side = 640

    @field_validator("classes", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {ours: theirs if isinstance(theirs, list) else [theirs] for ours, theirs in value.items()}

    @property
    def voters(self) -> list[str]:
        return [self.model]

    @property
    def box_weights(self) -> list[float]:
        return [0.05]  # It draws boxes by another data set's rules.


class Detectron2Profile(_Strict):
    """A whole detector, trained for each fold."""

    kind: Literal["detectron2"] = "detectron2"
    model: Literal["faster-rcnn", "retinanet", "fcos"] | None = None
    config: str | None = None  # A YAML config file, in place of `model`.
    weights: str | None = None
    backbone: Literal["resnet18", "resnet50"] = "resnet50"
    overrides: dict[str, Any] = {}  # Keys of the config, such as MODEL.FPN.OUT_CHANNELS.
    epochs: float = Field(default=12, gt=0)
    max_steps: int = Field(default=90_000, ge=1)
    batch: int = Field(default=8, ge=1)
    learning_rate: float = Field(default=2e-4, gt=0)
    resolved: str | None = None  # The whole config as text. Fairset fills it in, so that workers need no files.

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.model is None) == (self.config is None):
            raise ValueError("give either `model` or `config`")
        return self

    @property
    def voters(self) -> list[str]:
        return [f"detectron2 {self.model or location(str(self.config)).stem}"]

    @property
    def box_weights(self) -> list[float]:
        return [0.5]


DetectorProfile = Annotated[HeadsProfile | PretrainedProfile | Detectron2Profile, Field(discriminator="kind")]


class Profile(_Strict):
    detectors: list[DetectorProfile] = Field(min_length=1)
    settings: dict[Literal["policy", "target", "rounds", "max_drop", "folds", "input_size"], Any] = {}


_PAPER_MODELS: list[DetectorProfile] = [
    Detectron2Profile(model="faster-rcnn"),
    Detectron2Profile(model="retinanet"),
    Detectron2Profile(model="fcos"),
]
BUILT_IN = {
    "heads": Profile(detectors=[HeadsProfile()]),
    "detr": Profile(detectors=[PretrainedProfile()]),
    **{detector.voters[0].split()[1]: Profile(detectors=[detector]) for detector in _PAPER_MODELS},
    "paper": Profile(detectors=_PAPER_MODELS, settings={"policy": "drop", "target": 0.95, "rounds": 5, "folds": 3}),
}


def _beside(file: str, name: str | None) -> str | None:
    """A path in a profile is relative to the profile."""
    if name is None or "://" in name or name.startswith("/"):
        return name
    return str(location(file).parent / name)


def read_profile(name: str) -> Profile:
    """A built-in profile, or a YAML file."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    try:
        profile = Profile.model_validate(yaml.safe_load(location(name).read_bytes()))
    except OSError:
        raise InputError(f"{name} is no profile. Give a YAML file, or one of: {', '.join(BUILT_IN)}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        causes = (f"{'.'.join(map(str, e['loc'])) or 'the file'}: {e['msg']}" for e in error.errors())
        raise InputError(f"{name} is not a detector profile: {'; '.join(causes)}.") from None
    detectors = []
    for detector in profile.detectors:
        if isinstance(detector, Detectron2Profile):
            paths = {"config": _beside(name, detector.config), "weights": _beside(name, detector.weights)}
            detector = detector.model_copy(update=paths)
        detectors.append(detector)
    return profile.model_copy(update={"detectors": detectors})


def read_detectors(names: list[str]) -> list[DetectorProfile]:
    """The detectors of several profiles, each once. The heads come last."""
    detectors: list[DetectorProfile] = []
    for detector in (detector for name in names for detector in read_profile(name).detectors):
        if detector not in detectors:
            detectors.append(detector)
    return sorted(detectors, key=lambda detector: isinstance(detector, HeadsProfile))
