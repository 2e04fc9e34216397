"""The stages of `synth` before anything is generated: prepare, caption, and train the LoRAs."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from fairset.actors.generation import Adaptation, PrepareOriginals, adapt
from fairset.data import storage
from fairset.data.collections import label_content
from fairset.data.files import Finder, read_text, with_suffix
from fairset.data.schema import Dataset
from fairset.data.sheets import read_sheet
from fairset.errors import InputError
from fairset.jobs import stages
from fairset.jobs.originals import Originals
from fairset.jobs.settings.synthesis import SynthSettings
from fairset.models.diffusion import LORA_FILE, Recipe

IMAGES_PER_SHARD = 32
Examples = list[tuple[str, str, str | None]]


def given_captions(real: Dataset, settings: SynthSettings) -> dict[str, str]:
    """From --captions, or from a text file beside each image in a plain folder."""
    if settings.captions:
        finder, rows = (
            Finder(real.source.root, real.names),
            read_sheet(settings.captions, ("image", "caption"), settings.encoding),
        )
        captions = {
            found: caption for name, caption in rows if (found := name if name in real.names else finder.find(name))
        }
        if not captions:
            raise InputError(
                f"{settings.captions.name} names none of the originals, whose names look like {real.names[0]}."
            )
        return captions
    files = {name: real.source.root / with_suffix(name, ".txt") for name in real.names if real.format == "folder"}
    return {name: read_text(file, settings.encoding).strip() for name, file in files.items() if file.is_file()}


def given_pairs(settings: SynthSettings) -> Examples:
    """The user's examples for the editor. Their paths start from the file's own folder, and stay within it."""
    if not settings.edit_pairs:
        return []
    finder, pairs = Finder(settings.edit_pairs.parent), list[tuple[str, str, str | None]]()
    for *names, instruction in read_sheet(settings.edit_pairs, ("after", "before", "instruction"), settings.encoding):
        after, before = (finder.exact(name) for name in names)
        if not after or not before:
            raise InputError(f"{settings.edit_pairs.name} names {names[bool(after)]}, which is not in its folder.")
        pairs.append((str(finder.root / after), instruction, str(finder.root / before)))
    if not pairs:
        raise InputError(f"{settings.edit_pairs.name} has no row with all of before, after and instruction.")
    return pairs


def prepare(job: Originals, settings: SynthSettings, size: int, captions: dict[str, str]) -> Examples:
    """The originals that may be trained on, without those set aside and without copies, with a caption each."""
    folder, rows = job.run.path / "prepared", np.intersect1d(job.train, job.distinct)
    if not (table := job.run.path / "captions.parquet").exists():
        names, files = [job.real.names[row] for row in rows], [f"{number:06d}.png" for number in range(len(rows))]
        images = job.gate.files.take(rows).append_column("row", pa.array(rows))
        images = images.append_column("file", pa.array([str(folder / file) for file in files]))
        images = images.append_column("caption", pa.array(map(captions.get, names), pa.string()))
        with job.reporter.stage("Preparing the originals", len(rows)) as advance:
            work = PrepareOriginals, size, settings.fit == "pad", settings.keep_tag
            found = stages.through(images, IMAGES_PER_SHARD, advance, *work)["caption"].to_pylist()
        texts = [caption or label_content(job.real, row) or "" for caption, row in zip(found, rows, strict=True)]
        job.run.write_table("captions", pa.table({"file": files, "caption": texts, "image": names}))
    return [(str(folder / row["file"]), row["caption"], None) for row in storage.read_table(table).to_pylist()]


def trained(
    job: Originals, settings: SynthSettings, name: str, recipe: Recipe, examples: Examples, make_pairs: bool = False
) -> Recipe:
    """The recipe with a LoRA, which lies in the run's folder `name`."""
    if not ((folder := job.run.path / name) / LORA_FILE).exists():
        schedule = settings.lora_steps, settings.lora_rank, settings.lora_rate, settings.seed
        adaptation = Adaptation(recipe.model, examples, make_pairs, recipe.size, *schedule, folder)
        with job.reporter.stage(f"Training the {name.replace('_', ' ')}", settings.lora_steps) as advance:
            stages.side_by_side(adapt, [(adaptation,)], advance)
    return replace(recipe, lora=str(folder))
