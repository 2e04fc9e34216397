"""The commands as Python functions. Each takes its options as keywords, and raises InputError for bad input."""

from os import PathLike
from typing import TYPE_CHECKING, Any

from fairset.jobs.settings.clean import CleanSettings
from fairset.jobs.settings.dedup import DedupSettings
from fairset.jobs.settings.evaluate import EvaluateSettings
from fairset.jobs.settings.reading import ConvertSettings, ReadSettings
from fairset.jobs.settings.review import ExportSettings
from fairset.jobs.settings.synthesis import SynthSettings, ValidateSettings

if TYPE_CHECKING:
    from fairset.duplicates.index import DuplicateIndex

Location = str | PathLike[str]

# Imports are inside the functions, so that bad settings and bad input are refused before Ray and torch have loaded.


def inspect(dataset: Location, **options: Any) -> dict[str, Any]:
    """Counts, classes, box sizes and problems."""
    from fairset.data.collections import read_images
    from fairset.data.overview import overview

    return overview(read_images(ReadSettings.checked(dataset=dataset, **options).source()))


def convert(dataset: Location, **options: Any) -> list[str]:
    """Writes the data set in another format, and returns what that could not carry."""
    from fairset.data import export
    from fairset.data.formats import read_dataset

    settings = ConvertSettings.checked(dataset=dataset, **options)
    return export.convert(
        read_dataset(settings.source()), settings.to, settings.out, settings.link_images, settings.labels_only
    )


def clean(dataset: Location, **options: Any) -> dict[str, Any]:
    """Finds and repairs label errors, and returns the run's summary."""
    settings = CleanSettings.checked(dataset=dataset, **options)
    from fairset.data.formats import read_dataset

    labelled = read_dataset(settings.source())
    from fairset.jobs.clean import clean

    return clean(labelled, settings)


def dedup(dataset: Location, **options: Any) -> dict[str, Any]:
    """Finds near-duplicates and leaks, and returns the run's summary."""
    settings = DedupSettings.checked(dataset=dataset, **options)
    from fairset.jobs.dedup import dedup

    return dedup(settings)


def evaluate(run: Location, **options: Any) -> dict[str, Any]:
    """Trains a detector on each round of a clean run, or compares models on a dedup run's old and fair test set."""
    settings = EvaluateSettings.checked(run=run, **options)
    from fairset.jobs.evaluate import evaluate

    return evaluate(settings)


def export(run: Location, **options: Any) -> dict[str, Any]:
    """Writes a run's data set with people's decisions applied, and returns what was written."""
    settings = ExportSettings.checked(run=run, **options)
    from fairset.jobs.export import export

    return export(settings)


def open_index(folder: Location, encoder: str | None = None) -> "DuplicateIndex":
    """Opens a duplicate index, such as a dedup run's `index`, or starts an empty one."""
    from fairset.duplicates.index import DuplicateIndex

    return DuplicateIndex(folder, encoder)


def validate(dataset: Location, **options: Any) -> dict[str, Any]:
    """Checks synthetic images against the originals in `real`, and returns the run's summary."""
    settings = ValidateSettings.checked(dataset=dataset, **options)
    from fairset.data.collections import read_images

    sources = settings.source(), settings.source_at(settings.real, settings.real_images)
    synthetic, real = map(read_images, sources)
    from fairset.jobs.validate import validate

    return validate(synthetic, real, settings)


def synth(dataset: Location, **options: Any) -> dict[str, Any]:
    """Generates labelled, validated images from originals, and returns the run's summary."""
    settings = SynthSettings.checked(dataset=dataset, **options)
    from fairset.data.collections import read_images

    real = read_images(settings.source())
    from fairset.jobs.synth import synth

    return synth(real, settings)
