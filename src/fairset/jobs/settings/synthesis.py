"""The settings of `fairset validate` and `fairset synth`."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from fairset.jobs.settings.common import Location, Model
from fairset.jobs.settings.job import DetectorSettings, JobSettings

STATEMENTS = {"consent", "contract", "custody", "no_one_to_protect"}
WEIGHTS = "A file, owner/model/file on Hugging Face, or off."
Weights = Annotated[str, AfterValidator(lambda name: str(Path(name).absolute()) if Path(name).is_file() else name)]


class CheckSettings(DetectorSettings):
    incidental: ClassVar = JobSettings.incidental | STATEMENTS

    format: Literal["coco", "yolo"] = Field("coco", description="The release's label format.")
    state_class: list[str] = Field(
        [], description="Also test whether each image is rightly said to hold one of these classes."
    )
    distance_slack: float = Field(1.25, ge=1, description="How many times the real-against-real distance is allowed.")
    face_detector: Weights | None = Field(None, description=f"In place of YuNet. {WEIGHTS}")
    face_matcher: Weights | None = Field(None, description=f"In place of SFace. {WEIGHTS}")
    lpips_weights: Weights | None = Field(None, description=f"VGG-16, for LPIPS. {WEIGHTS}")
    fid_weights: Weights | None = Field(None, description="FID's Inception, as a file, or off.")
    no_one_to_protect: bool = Field(False, description="State that no one in the originals needs protecting.")
    consent: str | None = Field(None, description="For the record: how the people shown consented.")
    contract: str | None = Field(None, description="For the record: the contract with the processor.")
    custody: str | None = Field(None, description="For the record: who holds the originals.")

    def statements(self) -> dict[str, Any]:
        return self.model_dump(include=STATEMENTS)


class ValidateSettings(CheckSettings):
    real: Location = Field(description="The originals.")
    real_images: Location | None = Field(None, description="The originals' folder, if they are not with their labels.")


class SynthSettings(CheckSettings):
    incidental: ClassVar = CheckSettings.incidental | {"until", "compile"}

    prompt: str = Field(min_length=1, description="What to draw. {rain|fog} stands for one prompt with each.")
    count: int = Field(ge=1, le=10_000_000, description="How many images to accept.")
    max_attempts: int | None = Field(
        None, ge=1, description="The most images to generate. By default five times the count."
    )
    negative_prompt: str = Field("", description="What not to draw.")
    model: Model = Field(
        "stable-diffusion-v1-5/stable-diffusion-v1-5", description="A Stable Diffusion or SDXL model or folder."
    )
    size: int | None = Field(None, ge=32, le=2048, description="The images' side. By default the model's own.")
    fit: Literal["crop", "pad"] = Field("crop", description="How originals become squares.")
    steps: int = Field(30, ge=1, le=500, description="Sampling steps.")
    guidance: float = Field(7, ge=1, le=30, description="The CFG scale.")
    compile: bool = Field(False, description="Compile the model, which pays on long runs.")
    captions: Location | None = Field(None, description="A CSV file with the columns image and caption.")
    keep_tag: list[str] = Field([], description="Caption with automatic ImageNet tags that hold this word. Repeatable.")
    lora: Location | None = Field(None, description="A trained LoRA to use, such as another run's lora folder.")
    lora_steps: int = Field(1500, ge=1, description="Training steps.")
    lora_rank: int = Field(16, ge=1, le=256, description="The LoRA's rank.")
    lora_rate: float = Field(1e-4, gt=0, lt=1, description="The learning rate.")
    edit: str | None = Field(None, description="An instruction to edit each image by. It may hold lists too.")
    edit_model: Model = Field("timbrooks/instruct-pix2pix", description="An InstructPix2Pix model or folder.")
    edit_pairs: Location | None = Field(
        None, description="Adapt the editor on a CSV file of before, after and instruction."
    )
    adapt_editor: bool = Field(
        False, description="Adapt the editor on night, fog and sunset pairs made from the originals."
    )
    detector: Model | None = Field(
        None, description="A transformers detector to label with, for originals without labels."
    )
    until: Literal["prepare", "adapt", "generate", "edit"] | None = Field(
        None, description="Stop after this stage. Run again to go on."
    )

    @field_validator("edit_pairs", "adapt_editor")
    @classmethod
    def _needs_an_edit(cls, value: Any, info: ValidationInfo) -> Any:
        if value and not info.data.get("edit"):
            raise ValueError("it adapts the editor, so it needs --edit")
        return value
