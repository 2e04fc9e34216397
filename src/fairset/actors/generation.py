"""The workers that prepare originals, adapt a diffusion model, and generate and edit images."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from fairset.data.storage import new_folder
from fairset.models.diffusion import Painter, Recipe, load_pipeline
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
            pictures.save(pictures.fitted(image, self.size, self.pad), Path(row["file"]))
            captions.append(row["caption"] or (", ".join(self.tagger.tags(image)) if self.keep_tags else ""))
        return pa.table({"row": batch["row"], "caption": captions})


@dataclass(frozen=True)
class Adaptation:
    model: str
    examples: list[
        tuple[str, str, str | None]
    ]  # An image file, its caption, and for an editor the file before the edit.
    make_pairs: bool  # Then the images are edited here, and the captions give way to the edits' instructions.
    size: int
    steps: int
    rank: int
    rate: float
    seed: int
    folder: Path

    def loaded(self) -> Iterator[Example]:
        edits = list(pictures.MADE_EDITS.items())
        for number, (file, caption, before) in enumerate(self.examples):
            image, source = (name and pictures.fitted(pictures.load(name), self.size, False) for name in (file, before))
            instruction, edit = edits[number % len(edits)]
            yield (
                (edit(image), f"{instruction}: {caption}".strip(": "), image)
                if self.make_pairs
                else (image, caption, source)
            )  # type: ignore[misc]


def adapt(job: Adaptation) -> Iterator[int]:
    """Yields the number of steps taken since it last did."""
    with new_folder(job.folder) as folder:
        yield from (
            1
            for _ in train_lora(load_pipeline(job.model), job.loaded(), job.steps, job.rank, job.rate, job.seed, folder)
        )


class PaintImages:
    """Generates each row's image, or edits its `source`, unless the file is there already."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @cached_property
    def painter(self) -> Painter:
        return Painter(self.recipe)

    def __call__(self, batch: pa.Table) -> pa.Table:
        if rows := [row for row in batch.to_pylist() if not Path(row["file"]).exists()]:
            sources = [pictures.load(row["source"]) for row in rows if row["source"]]
            images = self.painter.paint([row["prompt"] for row in rows], [row["seed"] for row in rows], sources)
            for row, image in zip(rows, images, strict=True):
                pictures.save(image, Path(row["file"]), synthetic=True)
        return batch.select(["row"])


def seconds_per_step(recipe: Recipe) -> float:
    return Painter(recipe).seconds_per_step()
