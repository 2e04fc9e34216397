"""The settings of `fairset clean`."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from fairset.errors import InputError
from fairset.jobs.settings.common import LinkImages, Location, as_location
from fairset.jobs.settings.job import DetectorSettings
from fairset.labels import limits
from fairset.models.profiles import BUILT_IN, read_profile


def _profile(name: object) -> str:
    return name if isinstance(name, str) and name in BUILT_IN else str(as_location(name))


Profile = Annotated[str, BeforeValidator(_profile)]
Limit = Annotated[str, AfterValidator(limits.checked)]


class CleanSettings(DetectorSettings):
    incidental: ClassVar = DetectorSettings.incidental | {"fail_on"}

    link_images: LinkImages = False
    predictions: list[Location] = Field(
        [],
        description="Out-of-sample predictions to judge with: COCO results or a YOLO folder. Repeatable.",
    )
    profile: list[Profile] = Field(
        [],
        description="Detectors to judge with: heads (the default), detr, faster-rcnn, retinanet, fcos, paper, "
        "or a YAML file. Repeatable.",
    )
    thorough: bool = Field(False, description="Let the pretrained DETR vote too, on the classes that it knows.")
    retrain: bool = Field(False, description="Train anew, even if few labels changed since an earlier run.")
    fail_on: list[Limit] = Field(
        [], description="End with status 3 if the labels as given pass a limit, such as 'accuracy<0.95'. Repeatable."
    )
    decisions: Location | None = Field(
        None, description="A reviewed clean run. What people decided there outranks the models."
    )
    compare: Location | None = Field(
        None, description="The clean run of the last delivery. Tells what was fixed, not fixed and newly broken."
    )
    policy: Literal["fix", "drop"] = Field("fix", description="Apply near-certain repairs, or delete flagged frames.")
    target: float = Field(0.95, gt=0, le=1, description="The semantic accuracy at which no further round runs.")
    rounds: int = Field(3, ge=1, le=20, description="The most rounds to run.")
    max_drop: float = Field(
        0.2, ge=0, lt=1, description="The largest share of the editable frames that may be deleted."
    )
    edit_eval_splits: bool = Field(False, description="Repair or delete in the validation and test splits too.")
    folds: int = Field(3, ge=2, le=10, description="Parts to cross-validate over.")

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """A profile's own settings count where the user gave none."""
        settings = super().checked(**values)
        if settings.predictions and (settings.profile or settings.thorough):
            raise InputError("--predictions judges with your detectors alone. Leave out --profile and --thorough.")
        if limits.need_comparison(settings.fail_on) and not settings.compare:
            raise InputError("A limit on not-fixed or newly-broken needs the last delivery's run, in --compare.")
        presets: dict[str, Any] = {
            key: value for name in settings.profile for key, value in read_profile(name).settings.items()
        }
        return super().checked(**presets | values)
