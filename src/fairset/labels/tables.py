"""A run's results as the tables that it stores."""

import hashlib
from collections import Counter

import numpy as np
import pyarrow as pa

from fairset.data.boxes import Boxes, centre
from fairset.data.opinions import Predictions
from fairset.data.schema import EDGES, Dataset, Labels
from fairset.labels import policy
from fairset.labels.kinds import KINDS, MISSING, SPURIOUS
from fairset.labels.rounds import Round
from fairset.labels.verdict import Issues

# A missing object is named by the cell of this grid that it lies in, because models never draw it twice alike.
ID_GRID = 16


def _texts(values: list[str] | tuple[str, ...], rows: np.ndarray, null: np.ndarray | None = None) -> pa.Array:
    return pa.array(values, pa.string()).take(pa.array(rows, pa.int64(), mask=null))


def _boxes(dataset: Dataset, boxes: Boxes, prefix: str = "", null: np.ndarray | None = None) -> dict[str, pa.Array]:
    edges = {
        prefix + edge: pa.array(boxes.xyxy[:, n].astype(float).round(3), mask=null) for n, edge in enumerate(EDGES)
    }
    return {f"{prefix}label": _texts(dataset.classes, boxes.label, null), **edges}


def _issue_ids(dataset: Dataset, issues: Issues) -> list[str]:
    """From what the issue is about, so that neither its probability nor other labels change it."""
    cells = (centre(issues.xyxy) / dataset.sizes[issues.image] * ID_GRID).astype(int).tolist()
    edges, seen, ids = issues.xyxy.round().astype(int).tolist(), Counter[str](), []
    for n, (image, label, kind) in enumerate(zip(issues.image, issues.label, issues.kind, strict=True)):
        subject = f"{dataset.names[image]} {dataset.classes[label]} {cells[n] if kind == MISSING else edges[n]}"
        seen[subject] += 1
        ids.append(hashlib.sha256(f"{subject} {seen[subject]}".encode()).hexdigest()[:16])
    return ids


def issue_table(dataset: Dataset, labels: Labels, label_ids: pa.Array, result: Round) -> pa.Table:
    issues = result.issues
    rows = policy.label_rows(issues, labels)
    table = pa.table({
        "id": pa.array(_issue_ids(dataset, issues), pa.string()),
        "annotation_id": label_ids.take(pa.array(rows, mask=rows < 0)),
        "image": _texts(dataset.names, issues.image),
        "kind": _texts(KINDS, issues.kind),
        "probability": issues.probability,
        "flagged": policy.flagged(issues),
        "applied": result.applied,
        **_boxes(dataset, issues),
        **_boxes(dataset, Boxes(issues.image, issues.fix_xyxy, issues.fix_label), "fix_", issues.kind == SPURIOUS),
        "fix_probability": issues.certainty,
        "split": dataset.table["split"].take(issues.image),
        "finding": _texts([finding.id for finding in result.verdict.findings], issues.finding, issues.finding < 0),
    })  # fmt: skip
    return table.sort_by([("probability", "descending")])


def image_table(dataset: Dataset, judged: np.ndarray, fold: np.ndarray, rounds: list[Round]) -> pa.Table:
    result = rounds[-1]
    dropped_in = np.argmax([past.dropped for past in rounds], axis=0) + 1
    table = pa.table({
        "image": dataset.table["image"],
        "quality": result.quality,
        "flagged": result.quality < policy.FRAME_THRESHOLD,
        "split": dataset.table["split"],
        "dropped_in_round": pa.array(dropped_in, mask=~result.dropped),
        "path": dataset.table["path"],
        "width": dataset.table["width"],
        "height": dataset.table["height"],
        "position": dataset.table["position"],
        "image_id": dataset.table["id"],
        "fold": fold,
    })  # fmt: skip
    return table.filter(judged).sort_by("quality")


def prediction_table(dataset: Dataset, objects: Predictions) -> pa.Table:
    return pa.table({"image": _texts(dataset.names, objects.image), **_boxes(dataset, objects), "score": objects.score})


def round_table(issues: list[pa.Table]) -> pa.Table:
    """The flagged issues of every round."""
    numbered = (table.add_column(0, "round", pa.repeat(number, len(table))) for number, table in enumerate(issues, 1))
    return pa.concat_tables(table.filter(table["flagged"]) for table in numbered)


def change_log(issues: pa.Table, images: pa.Table) -> list[dict[str, object]]:
    """Every difference between the input and the cleaned set."""

    def label(issue: dict[str, object], prefix: str) -> dict[str, object]:
        return {"label": issue[f"{prefix}label"], "box": [issue[prefix + edge] for edge in EDGES]}

    actions = dict(zip(KINDS, ("add label", "change class", "move box", "delete label"), strict=True))
    repairs = [
        {name: issue[name] for name in ("image", "annotation_id", "id", "probability")}
        | {
            "action": actions[issue["kind"]],
            "before": None if issue["kind"] == KINDS[MISSING] else label(issue, ""),
            "after": None if issue["kind"] == KINDS[SPURIOUS] else label(issue, "fix_"),
        }
        for issue in issues.filter(issues["applied"]).to_pylist()
    ]
    dropped = images.filter(images["dropped_in_round"].is_valid()).select(["image", "quality", "dropped_in_round"])
    return repairs + [image | {"action": "drop image"} for image in dropped.to_pylist()]
