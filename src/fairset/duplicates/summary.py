"""A dedup run's results, as the tables and figures that it stores."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from fairset.data.columns import only
from fairset.duplicates.findings import POOL, Collection, Findings
from fairset.duplicates.verification import GRADES, SIMILAR

MAX_SCENES_LISTED = 200
HISTOGRAM_EDGES = np.linspace(0.5, 1, 26)


def _texts(values: np.ndarray) -> pa.Array:
    return pa.array(values, pa.string())


def pair_table(collection: Collection, findings: Findings) -> pa.Table:
    pairs = findings.pairs
    contents = [[collection.label_content(row) for row in pair] for pair in pairs[findings.flagged].links.tolist()]
    disagree = np.zeros(len(pairs), bool)
    disagree[findings.flagged] = [None not in pair and pair[0] != pair[1] for pair in contents]
    labels = np.full((len(pairs), 2), None)
    labels[findings.flagged] = np.array(contents, object).reshape(-1, 2)
    return pa.table({
        "image": _texts(collection.names[pairs.image]),
        "split": _texts(collection.split[pairs.image]),
        "match": _texts(collection.names[pairs.match]),
        "match_split": _texts(collection.split[pairs.match]),
        "similarity": pairs.similarity,
        "grade": _texts(np.array(GRADES, object)[pairs.grade]),
        "flagged": findings.flagged,
        "verified": pairs.verified,
        "embedding_similarity": pairs.likeness,
        "labels_disagree": disagree,
        "label": _texts(labels[:, 0]),
        "match_label": _texts(labels[:, 1]),
        "row": pairs.image,
        "match_row": pairs.match,
    })  # fmt: skip


def _image_grades(findings: Findings) -> np.ndarray:
    """For a removed image, the grade of its closest copy. The others have none."""
    grade, copies = np.full(len(findings.keeper), len(GRADES)), findings.pairs[findings.flagged]
    np.minimum.at(grade, copies.links, copies.grade[:, None])
    return only(findings.removed, np.array([*GRADES, None], object)[grade])


def image_table(
    collection: Collection, findings: Findings, pixels: np.ndarray, proposed: np.ndarray | None
) -> pa.Table:
    return pa.table({
        "image": _texts(collection.names),
        "split": _texts(collection.split),
        "label": _texts(collection.category),
        "readable": pixels > 0,
        "keeper": _texts(collection.names[findings.keeper]),
        "keeper_split": _texts(collection.split[findings.keeper]),
        "removed": findings.removed,
        "leaked": findings.leaked,
        "grade": _texts(_image_grades(findings)),
        "scene": findings.scene,
        "new_split": _texts(collection.split if proposed is None else proposed),
        "path": _texts(collection.column("path")),
        "position": pa.array(collection.column("position"), pa.int64(), from_pandas=True),
        "keeping_rank": np.argsort(collection.keeping_order(pixels)),
    }).filter(collection.stage != POOL)  # fmt: skip


def _tallies(keys: np.ndarray, members: np.ndarray, findings: Findings, grades: np.ndarray) -> list[dict[str, Any]]:
    images, leaked = Counter(keys[members]), Counter(keys[findings.leaked])
    removed, graded = Counter(keys[findings.removed]), Counter(zip(keys, grades, strict=True))
    return [
        {"name": key, "images": count, "removed": removed[key], "leaked": leaked[key]}
        | {"grades": {grade: graded[key, grade] for grade in GRADES[: SIMILAR + 1]}}
        for key, count in images.items()
    ]


def summarise(
    collection: Collection, findings: Findings, pairs: pa.Table, scenes: np.ndarray, names: np.ndarray
) -> dict[str, Any]:
    """`scenes` are the ones that leak, and `names` holds each image's named group."""
    members, grades = collection.stage != POOL, _image_grades(findings)
    sizes, verified = np.bincount(findings.keeper), findings.pairs[findings.pairs.verified]
    classes = [row for row in _tallies(collection.category, members, findings, grades) if row["name"]]

    def describe(scene: int) -> dict[str, Any]:
        rows = np.flatnonzero(findings.scene == scene)
        named = sorted(set(filter(None, names[rows])))
        name = ", ".join(named) if named else f"the scene of {collection.names[rows[0]]}"
        return {
            "scene": scene,
            "name": name,
            "splits": dict(Counter(split or "train" for split in collection.split[rows])),
        }

    return {
        "images": int(members.sum()),
        "duplicates": int(findings.removed.sum()),
        "leaks": int(findings.leaked.sum()),
        "groups": int((sizes > 1).sum()),
        "largest_group": int(sizes.max()),
        "label_conflicts": int(pairs["labels_disagree"].to_numpy().sum()),
        "pairs_verified": len(verified),
        "pairs_by_grade": dict(zip(GRADES, np.bincount(verified.grade, minlength=len(GRADES)).tolist(), strict=True)),
        "similarity_histogram": np.histogram(verified.similarity, HISTOGRAM_EDGES)[0].tolist(),
        "splits": _tallies(collection.split, members, findings, grades),
        "classes": sorted(classes, key=lambda row: -row["removed"]),
        "source_leaks": len(scenes),
        "leaking_scenes": [describe(scene) for scene in scenes[:MAX_SCENES_LISTED].tolist()],
    }
