"""The workers that prepare originals, adapt a diffusion model, and generate and edit images."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from pathlib import Path

import pyarrow as pa
from PIL.Image import Image

from fairset.data import storage
from fairset.models.diffusion import Painter, Recipe, load_pipeline, painter
from fairset.models.lora import Example, train_lora
from fairset.models.tagger import Tagger
from fairset.synthesis import pictures


class PrepareOriginals:
    """Writes each image at the model's size, and tags those that have no caption."""

    def __init__(self, size: int, pad: bool, keep_tags: list[str]) -> None:
        self.size, self.pad, self.keep_tags = size, pad, keep_tags

    @cached_property
    def tagger(self) -> Tagger:
        return Tagger(self.keep_tags)

    def __call__(self, batch: pa.Table) -> pa.Table:
        captions = []
        for row in batch.to_pylist():
            image = pictures.load(row["path"], row["position"], 4 * self.size**2)
            pictures.save(pictures.fitted(image, self.size, self.pad), row["file"])
            captions.append(row["caption"] or (", ".join(self.tagger.tags(image)) if self.keep_tags else ""))
        return pa.table({"row": batch["row"], "caption": captions})


@dataclass(frozen=True)
class Adaptation:
    model: str
    # An image file, its caption, and for an editor the file before the edit.
    examples: list[tuple[str, str, str | None]]
    make_pairs: bool  # Then the images are edited here, and each edit's instruction leads the caption.
    size: int
    steps: int
    rank: int
    rate: float
    seed: int
    folder: Path

    def _picture(self, file: str) -> Image:
        return pictures.fitted(pictures.load(file), self.size, pad=False)

    def loaded(self) -> Iterator[Example]:
        for (file, caption, before), (instruction, edit) in zip(self.examples, cycle(pictures.MADE_EDITS.items())):
            image = self._picture(file)
            if self.make_pairs:
                yield edit(image), f"{instruction}: {caption}".strip(": "), image
            else:
                yield image, caption, self._picture(before) if before else None


def adapt(job: Adaptation) -> Iterator[int]:
    """Yields the number of steps taken since it last did."""
    with storage.new_folder(job.folder) as folder:
        for _ in train_lora(load_pipeline(job.model), job.loaded(), job.steps, job.rank, job.rate, job.seed, folder):
            yield 1


class PaintImages:
    """Generates each row's image, or edits its `source`, unless the file is there already."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def __call__(self, batch: pa.Table) -> pa.Table:
        if rows := [row for row in batch.to_pylist() if not storage.location(row["file"]).exists()]:
            sources = [pictures.load(row["source"]) for row in rows if row["source"]]
            images = painter(self.recipe).paint([row["prompt"] for row in rows], [row["seed"] for row in rows], sources)
            for row, image in zip(rows, images, strict=True):
                pictures.save(image, row["file"], synthetic=True)
        return batch.select(["row"])


def seconds_per_step(recipe: Recipe) -> float:
    return Painter(recipe).seconds_per_step()
