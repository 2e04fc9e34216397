"""Stable Diffusion, SDXL and InstructPix2Pix through diffusers: loading, checks, and seeded batches."""

import functools
import json
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from PIL import Image
from safetensors import SafetensorError, safe_open

from fairset.data import storage
from fairset.errors import InputError
from fairset.models.device import device
from fairset.models.weights import model_file

LORA_FILE = "pytorch_lora_weights.safetensors"
EDITOR_CHANNELS = 8
GPU_BATCH = 8
PROMPTS_KEPT = 256
XL_EMBEDDINGS = ("prompt_embeds", "negative_prompt_embeds", "pooled_prompt_embeds", "negative_pooled_prompt_embeds")


@dataclass(frozen=True)
class Recipe:
    """With a prompt and a seed, all that an image depends on."""

    model: str
    lora: str | None
    size: int
    steps: int
    guidance: float
    negative_prompt: str = ""
    compile: bool = False


def _config(model: str, part: str) -> dict[str, Any]:
    return json.loads(model_file(model, f"{part}/config.json").read_bytes())


def native_size(model: str) -> int:
    return _config(model, "unet")["sample_size"] * 2 ** (len(_config(model, "vae")["block_out_channels"]) - 1)


def _lora_file(lora: Path | str) -> Path:
    path = storage.local(storage.location(lora))
    return path / LORA_FILE if path.is_dir() else path


def check(model: str, size: int, lora: Path | None, edits: bool = False) -> None:
    """Refuses what would fail later, from the configurations alone."""
    config = _config(model, "unet")
    if (config["in_channels"] == EDITOR_CHANNELS) != edits:
        raise InputError(
            f"{model} is not {'an InstructPix2Pix' if edits else 'a text-to-image'} model. Name one that is."
        )
    if size % 8:
        raise InputError(f"A size of {size} is impossible: it must be a multiple of 8.")
    if lora is None:
        return
    with torch.device("meta"):
        layers = dict(diffusers.UNet2DConditionModel.from_config(config).named_modules())
    try:
        with safe_open(_lora_file(lora), "pt") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys() if name.startswith("unet.")}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise InputError(f"{lora} holds no LoRA. Give the `lora` folder of a synth run.") from error

    def fits(name: str, shape: list[int]) -> bool:
        layer, _, half = name.removeprefix("unet.").partition(".lora")
        axis = 1 if half.startswith(("_A", ".down")) else 0
        return layer in layers and layers[layer].weight.shape[axis] == shape[axis]

    if not shapes or not all(fits(*entry) for entry in shapes.items()):
        raise InputError(f"The LoRA in {lora} was made for another model than {model}, or is not in diffusers' format.")


def load_pipeline(model: str, lora: str | None = None) -> Any:
    for library in (diffusers, transformers):
        library.utils.logging.set_verbosity_error()
        library.utils.logging.disable_progress_bar()
    dtype = torch.float16 if device().type == "cuda" else torch.float32
    try:
        pipeline = diffusers.DiffusionPipeline.from_pretrained(model, dtype=dtype, use_safetensors=True).to(device())
    except (OSError, ValueError) as error:
        raise InputError(f"{model} could not be loaded: {str(error).splitlines()[0]}") from error
    pipeline.set_progress_bar_config(disable=True)
    if lora:
        pipeline.load_lora_weights((file := _lora_file(lora)).parent, weight_name=file.name)
        pipeline.fuse_lora()
        pipeline.unload_lora_weights()
    return pipeline


@torch.no_grad()
def text_embeddings(pipeline: Any, prompt: str, negative: str = "") -> dict[str, torch.Tensor]:
    """As the keywords that the pipeline takes."""
    options = {
        "device": device(),
        "num_images_per_prompt": 1,
        "do_classifier_free_guidance": True,
        "negative_prompt": negative,
    }
    if hasattr(pipeline, "encode_prompt"):
        return dict(zip(XL_EMBEDDINGS, pipeline.encode_prompt(prompt, **options), strict=False))
    return dict(
        zip(XL_EMBEDDINGS, pipeline._encode_prompt(prompt, **options).split(1)[:2], strict=False)
    )  # InstructPix2Pix


class Cancelled(Exception):
    pass


_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


@contextmanager
def cancelled_by(stop: threading.Event) -> Iterator[None]:
    """Within it, painting raises Cancelled at the first step after `stop` is set."""
    before = _stop.set(stop)
    try:
        yield
    finally:
        _stop.reset(before)


def _end_if_cancelled(*step: Any) -> dict[str, Any]:
    if (stop := _stop.get()) and stop.is_set():
        raise Cancelled
    return {}


class Painter:
    """One pipeline on this process's device."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.pipeline = recipe, load_pipeline(recipe.model, recipe.lora)
        self.batch = GPU_BATCH if device().type == "cuda" else max(1, 512**2 // recipe.size**2 // 4)
        self._embeddings = functools.lru_cache(PROMPTS_KEPT)(
            lambda prompt: text_embeddings(self.pipeline, prompt, recipe.negative_prompt)
        )
        if device().type == "cuda":
            self.pipeline.unet.to(memory_format=torch.channels_last)
            self.pipeline.vae.enable_slicing()  # Decoding takes the most memory, and gains little from batches.
        if recipe.compile:
            self.pipeline.unet.compile()

    def _paint(
        self, prompts: Sequence[str], seeds: Sequence[int], sources: Sequence[Image.Image], **more: Any
    ) -> list[Image.Image]:
        rows, size = [self._embeddings(prompt) for prompt in prompts], self.recipe.size
        options: dict[str, Any] = {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
        options |= {"image": list(sources)} if sources else {"width": size, "height": size}
        options |= {"num_inference_steps": self.recipe.steps, "guidance_scale": self.recipe.guidance}
        options |= {"callback_on_step_end": _end_if_cancelled} | more
        # A generator for each image, on the CPU: then neither its batch nor the device changes its noise.
        return self.pipeline(**options, generator=[torch.Generator().manual_seed(seed) for seed in seeds]).images

    def paint(
        self, prompts: Sequence[str], seeds: Sequence[int], sources: Sequence[Image.Image] = ()
    ) -> list[Image.Image]:
        """An image for each prompt: new, or with `sources` an edit of one."""
        images: list[Image.Image] = []
        while len(images) < len(prompts):
            part = slice(len(images), len(images) + self.batch)
            try:
                images += self._paint(prompts[part], seeds[part], sources[part])
            except torch.OutOfMemoryError:
                if self.batch == 1:
                    raise InputError(
                        f"One image of {self.recipe.size} pixels does not fit the GPU. Lower --size."
                    ) from None
                self.batch //= 2
                torch.cuda.empty_cache()
        return images

    def seconds_per_step(self) -> float:
        started = time.monotonic()
        self._paint([""] * self.batch, range(self.batch), (), num_inference_steps=2, output_type="latent")
        return (time.monotonic() - started) / 2 / self.batch


@functools.lru_cache(2)  # A generator and its editor.
def painter(recipe: Recipe) -> Painter:
    return Painter(recipe)
