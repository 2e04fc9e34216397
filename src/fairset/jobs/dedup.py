"""`fairset dedup`: finds near-duplicates and leaks, and writes a deduplicated set and a fair test set."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.actors.duplicates import EmbedAgain, EmbedImages, train_cnn
from fairset.data import export, storage
from fairset.data.collections import image_bytes, read_images, require_images
from fairset.data.columns import only, to_numpy
from fairset.data.formats import FORMATS
from fairset.data.images import UnreadableImage
from fairset.data.selection import write_selection
from fairset.duplicates import summary as results
from fairset.duplicates.findings import POOL, Collection, Findings, conclude, leaking_scenes, new_split
from fairset.duplicates.groups import components, first_of_each, links_between_equal, named_groups
from fairset.duplicates.index import TRAINED_CNN, write_index
from fairset.duplicates.memory import Memory
from fairset.duplicates.pairs import Pairs
from fairset.duplicates.store import Store
from fairset.duplicates.thumbnails import TINY_PIXELS
from fairset.duplicates.verification import FLOORS, NEAR, SAME_VIEW, SIMILAR
from fairset.errors import InputError
from fairset.jobs import replacing, stages
from fairset.jobs.matching import Matcher
from fairset.jobs.progress import Reporter
from fairset.jobs.review import after_review
from fairset.jobs.run_folder import RunFolder, fingerprint, open_run
from fairset.jobs.session import names_no_cluster, on_cluster, without_ray
from fairset.jobs.settings.dedup import DedupSettings
from fairset.web.dedup_report import write_dedup_report

IMAGES_PER_SHARD = 256
# Beyond the likely pairs, less likely ones are compared up to this many pairs of photos in all.
# That searches a small set deeply. It would barely dent a large one, so it shrinks with each image.
ALLOWANCE, ALLOWANCE_LOST_PER_IMAGE = 3000, 0.2
MAX_CNN_IMAGES = 100_000
# Within both limits, starting Ray would add a tenth or more to the job. A sample shows how many images are new.
QUICK_IMAGES, QUICK_NEW_IMAGES, SAMPLED_IMAGES = 50_000, 20_000, 200


def _read(settings: DedupSettings) -> Collection:
    main = read_images(settings.source())
    test_images = settings.test_images or settings.images
    test = read_images(settings.source_at(settings.test, test_images)) if settings.test else None
    pool = read_images(settings.source_at(settings.replace_from)) if settings.replace_from else None
    collection = Collection(main, test, pool)
    export.refuse_inside(settings.out, *(dataset.source for dataset in collection.datasets))
    require_images(*collection.datasets)
    if pool and "test" not in collection.split:
        raise InputError("--replace-from needs a test set. Give one with --test, or a data set with a test split.")
    if pool and (pool.format in FORMATS) != ((test or main).format in FORMATS):
        raise InputError("The pool must be labelled as the test set is: both with boxes, or neither.")
    if settings.encoder == "cnn" and len(set(collection.category[collection.stage == 0]) - {None}) < 2:
        raise InputError(
            "--encoder cnn learns from the train split's classes, and there are not two. Use another encoder."
        )
    return collection


def _files(collection: Collection) -> pa.Table:
    images = pa.concat_tables(dataset.table.select(["path", "position"]) for dataset in collection.datasets)
    present = np.concatenate([dataset.present for dataset in collection.datasets])
    return images.append_column("row", pa.array(np.arange(len(images)))).filter(present)


def _memory(settings: DedupSettings) -> Memory | None:
    """Another encoder's weights may change under the same name."""
    is_local = not storage.is_remote(settings.out) and not storage.is_remote(settings.cache_dir)
    is_wanted = settings.encoder == "default" and settings.cache_gb
    return Memory(settings.cache_dir, settings.cache_gb * 1e9) if is_local and is_wanted else None


def _is_quick(files: pa.Table, memory: Memory | None) -> bool:
    if len(files) <= QUICK_NEW_IMAGES:
        return True
    if not memory or len(files) > QUICK_IMAGES:
        return False
    sample = files.take(np.unique(np.random.default_rng(0).integers(len(files), size=SAMPLED_IMAGES))).to_pylist()
    new = 0
    for image in sample:
        with suppress(UnreadableImage):
            new += not memory.recall(image_bytes(image["path"], image["position"]))
        if new / len(sample) * len(files) > QUICK_NEW_IMAGES:
            return False
    return True


def _embed(
    collection: Collection, memory: Memory | None, settings: DedupSettings, run: RunFolder, reporter: Reporter
) -> Matcher:
    images, store = _files(collection), Store(run.work / "thumbnails")
    encoder = "default" if settings.encoder == "cnn" else settings.encoder
    with reporter.stage("Embedding images", len(images)) as advance:
        size = min(IMAGES_PER_SHARD, len(images) // 16 + 8)
        seen = stages.through(images, size, advance, EmbedImages, store, encoder, memory)
    matcher = Matcher.of(seen, len(collection.names), store, reporter)
    if not matcher.usable.any():
        raise InputError(f"No image could be read. The first: {next(iter(matcher.errors.values()))}.")
    if settings.encoder == "cnn":
        return _with_trained_cnn(matcher, collection, settings, run)
    return replace(matcher, compared=memory.comparisons()) if memory else matcher


def _with_trained_cnn(matcher: Matcher, collection: Collection, settings: DedupSettings, run: RunFolder) -> Matcher:
    from fairset.models.small_cnn import training_steps

    rows = np.flatnonzero(matcher.usable & (collection.stage == 0) & collection.category.astype(bool))
    rows, weights = rows[:: len(rows) // MAX_CNN_IMAGES + 1], run.work / TRAINED_CNN
    labels = np.unique(collection.category[rows], return_inverse=True)[1]
    with matcher.reporter.stage("Training the CNN", training_steps(len(rows))) as advance:
        stages.side_by_side(train_cnn, [(matcher.store, rows, labels, settings.seed, weights)], advance)
    data = stages.shards(pa.table({"row": np.flatnonzero(matcher.usable)}), 8 * IMAGES_PER_SHARD)
    with matcher.reporter.stage("Embedding with the CNN", int(matcher.usable.sum())) as advance:
        vectors = to_numpy(
            stages.collect(stages.on_actors(data, EmbedAgain, matcher.store, str(weights)), advance)["vector"]
        )
    embeddings = np.zeros((len(matcher.usable), vectors.shape[1]), vectors.dtype)
    embeddings[matcher.usable] = vectors
    return replace(matcher, embeddings=embeddings)


def _find(matcher: Matcher, collection: Collection, named: np.ndarray, settings: DedupSettings) -> Findings:
    floor, order = FLOORS[SIMILAR if settings.flag_similar else NEAR], collection.keeping_order(matcher.pixels)
    pairs = matcher.search(collection.stage, ALLOWANCE - ALLOWANCE_LOST_PER_IMAGE * len(order), floor)
    best = first_of_each(components(len(order), pairs[pairs.similarity >= floor].links), order)
    others = np.flatnonzero(best != np.arange(len(best)))
    direct = matcher.verified(matcher.between(others, best[others]), "Comparing with keepers", pairs)

    def same_view(pairs: Pairs) -> np.ndarray:
        """Tiny pictures often align by chance, as two sunsets do. Photos do so only if they show one place."""
        photos = matcher.pixels[pairs.links].min(1) > TINY_PIXELS
        return photos & (pairs.similarity >= SAME_VIEW) & (pairs.similarity < floor)

    members, one_stage = matcher.usable & (collection.stage != POOL), np.zeros(len(order), int)
    pairs = matcher.joined(Pairs.concat([pairs, direct]), one_stage, members, same_view, "Joining scenes").unique()
    same_source = np.concatenate([links_between_equal(named), pairs[same_view(pairs)].links])
    return conclude(pairs, floor, collection.stage, order, same_source)


def _write_index(matcher: Matcher, collection: Collection, settings: DedupSettings, run: RunFolder) -> None:
    rows = np.flatnonzero(matcher.usable & (collection.stage != POOL))
    ids, splits = collection.names[rows], collection.split[rows]
    if len(set(ids)) < len(ids):
        ids = splits + "/" + ids
    cnn = run.work / TRAINED_CNN if settings.encoder == "cnn" else None
    entries = matcher.store, rows, ids, splits, matcher.embeddings[rows]
    stages.in_worker(_index_in_worker, run.path / "index", cnn, settings.encoder, *entries)


def _index_in_worker(out: Path, cnn: Path | None, *arguments: Any) -> None:
    with storage.new_folder(out) as folder:
        if cnn:
            (folder / cnn.name).write_bytes(cnn.read_bytes())
        write_index(folder, *arguments)


def _run(
    matcher: Matcher, collection: Collection, named: np.ndarray, settings: DedupSettings, run: RunFolder
) -> dict[str, Any]:
    findings, main = _find(matcher, collection, named, settings), collection.main
    scenes = leaking_scenes(findings, collection.stage)
    proposed = new_split(collection, findings.scene, settings.seed) if len(scenes) or settings.resplit else None
    pairs, kept = results.pair_table(collection, findings), ~findings.removed[collection.rows(main)]
    run.write_table("pairs", pairs)
    run.write_table("images", results.image_table(collection, findings, matcher.pixels, proposed))
    has_test = "test" in collection.split
    fair_test = replacing.fair_test(matcher, collection, findings.removed, settings, run) if has_test else None
    with matcher.reporter.stage("Writing the results", 2) as advance:
        write_selection(main, kept, run.path / "deduplicated", settings.link_images)
        lost = (
            write_selection(main, kept, run.path / "resplit", settings.link_images, splits=proposed)
            if settings.resplit
            else []
        )
        advance(1)
        _write_index(matcher, collection, settings, run)
        advance(1)
    problems = [problem for dataset in collection.datasets for problem in dataset.problems]
    problems += matcher.problems(collection.names)
    return results.summarise(collection, findings, pairs, scenes, named) | {
        "fair_test": fair_test,
        "new_split": None if proposed is None else dict(Counter(proposed[collection.stage != POOL])),
        "resplit_not_carried": lost,
        "problems": [asdict(problem) for problem in problems],
    }


def dedup(settings: DedupSettings) -> dict[str, Any]:
    """Runs the job, or resumes it, and returns its summary."""
    started, reporter, collection = time.monotonic(), Reporter(settings.quiet), _read(settings)
    named = only(collection.stage != POOL, np.array(named_groups(collection.names.tolist(), settings.group_by), object))
    with open_run("dedup", settings, fingerprint(collection.datasets)) as run:
        if not (summary := run.summary):
            memory = _memory(settings)
            is_plain = names_no_cluster(settings) and settings.encoder == "default"
            with (
                without_ray() if is_plain and _is_quick(_files(collection), memory) else on_cluster(settings, reporter)
            ):
                matcher = _embed(collection, memory, settings, run, reporter)
                summary = run.header | _run(matcher, collection, named, settings, run)
                summary["seconds"] = reporter.seconds | {"total": round(time.monotonic() - started, 1)}
                stages.in_worker(write_dedup_report, run.path, summary, matcher.store)
            run.finish(summary, keep_work=True)
            if memory:
                memory.keep(str(settings.dataset), matcher.store, matcher.digest, matcher.embeddings, matcher.compared)
            storage.remove(run.work)
        summary = after_review(run.path, summary)
    figures = summary | summary.get("review", {}).get("duplicates", {}).get("figures", {})
    return summary | {"limits_passed": [limit for limit in settings.fail_on if _is_passed(limit, figures)]}


def _is_passed(limit: str, summary: dict[str, Any]) -> bool:
    figure, _, allowed = limit.partition("=")
    held_out = sum(split["images"] for split in summary["splits"] if split["name"] in ("val", "test"))
    whole = held_out if figure == "leaks" else summary["images"]
    return summary[figure.replace("-", "_")] > (
        float(allowed[:-1]) * whole / 100 if "%" in allowed else float(allowed or 0)
    )
