"""`fairset evaluate`. For a dedup run it tells how much the duplicates flattered each model."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from fairset.data import storage
from fairset.data.files import Finder, folded
from fairset.data.sheets import read_sheet
from fairset.duplicates.evaluation import compare_models
from fairset.errors import InputError
from fairset.jobs.run_folder import RUN_FORMAT, RunFolder, finished_run
from fairset.jobs.settings.evaluate import EvaluateSettings


def _wrong(file: Path, encoding: str, truth: dict[str, str], classes: set[str]) -> np.ndarray:
    """For each image of `truth`, whether the file's model errs on it."""
    finder, answers = Finder(file.parent, list(truth)), dict[str, str]()
    for name, answer in read_sheet(file, ("image", "prediction"), encoding):
        if (image := name if name in truth else finder.find(name)) and answers.setdefault(image, answer) != answer:
            raise InputError(f"{file.name} has two predictions for {image}: {answers[image]} and {answer}.")
    if absent := [image for image in truth if image not in answers]:
        raise InputError(
            f"{file.name} has no prediction for {len(absent)} images, such as {absent[0]}. "
            "It must cover the old test set and the replacements in fair_test."
        )
    known = {folded(name): name for name in classes}
    predicted = [answers[image] if answers[image] in classes else known.get(folded(answers[image])) for image in truth]
    if unknown := [answers[image] for image, name in zip(truth, predicted, strict=True) if name is None]:
        raise InputError(
            f"{file.name} predicts {unknown[0]}, which is no class here. Use names such as {min(classes)}."
        )
    return np.array(predicted) != np.array(list(truth.values()))


def evaluate(settings: EvaluateSettings) -> dict[str, Any]:
    run = finished_run(settings.run)
    if (command := run.header["command"]) == "dedup":
        if settings.trusted or settings.beside or not settings.predictions:
            raise InputError("A dedup run is evaluated with --predictions, and without --trusted or --beside.")
        return _evaluate_deduplication(run, settings)
    if command != "clean":
        raise InputError(f"{run.path} is a {command} run. Evaluate a clean or a dedup run.")
    if settings.predictions:
        raise InputError("For a clean run, evaluate trains its own detectors. Leave out --predictions.")
    from fairset.jobs.evaluate_cleaning import evaluate_cleaning  # Ray and torch take seconds.

    return evaluate_cleaning(run, settings)


def _evaluate_deduplication(run: RunFolder, settings: EvaluateSettings) -> dict[str, Any]:
    if not (run.path / "replacements.parquet").exists():
        raise InputError(f"{run.path} has no fair test set. Evaluate a `dedup` run that had a test split.")
    images = storage.read_table(
        run.path / "images.parquet", columns=["image", "split", "label", "removed", "readable"]
    ).to_pylist()
    test = [image for image in images if image["split"] == "test" and image["label"] and image["readable"]]
    kept, removed = ({i["image"]: i["label"] for i in test if i["removed"] == gone} for gone in (False, True))
    replaced = storage.read_table(run.path / "replacements.parquet").drop_null().to_pylist()
    added = {image["replacement"]: image["label"] for image in replaced}
    if not kept and not added:
        raise InputError("The fair test set has no image with a class, so there is no error to measure.")
    classes, stems = {image["label"] for image in images} - {None}, Counter(file.stem for file in settings.predictions)
    wrong = {}
    for file in settings.predictions:
        errs = _wrong(file, settings.encoding, kept | removed | added, classes)
        on_kept, on_removed, on_added = np.split(errs, [len(kept), len(kept) + len(removed)])
        wrong[file.stem if stems[file.stem] == 1 else str(file)] = on_kept, on_removed, on_added
    sizes = {"old_images": len(test), "fair_images": len(kept) + len(added), "duplicates": len(removed)}
    evaluation = {"format": RUN_FORMAT} | sizes | compare_models(wrong)
    run.write_json("evaluation.json", evaluation)
    return evaluation
