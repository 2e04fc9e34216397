"""Score ensembling on a batch of images: from each voter's opinions to the judge's cases."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from fairset.data.boxes import Boxes
from fairset.data.columns import pack, to_numpy, unpack
from fairset.data.opinions import Detections, Looks
from fairset.labels.cases import gather_cases
from fairset.labels.ensemble import Panel
from fairset.labels.planting import Planted


def score_batch(batch: pa.Table, panel: Panel) -> pa.Table:
    labels, planted = unpack(Boxes, batch["labels"]), unpack(Planted, batch["planted"])
    found = [unpack(Detections, batch[name]) for name in batch.column_names if name.startswith("detections")]
    objects, looks = panel.merge(Detections.concat(found)), None
    if "looks" in batch.column_names:
        # They are stored image by image, and needed as all labels and then all planted boxes.
        stored_order = np.argsort(np.concatenate([labels.image, planted.image]), kind="stable")
        looks = unpack(Looks, batch["looks"])[np.argsort(stored_order)]
    on_labels, on_objects = gather_cases(labels, planted, objects, looks, to_numpy(batch["size"]))
    on_labels = replace(on_labels, source=on_labels.source - np.searchsorted(labels.image, on_labels.image))
    packed = {"on_labels": on_labels, "on_objects": on_objects, "predictions": objects.predictions()}
    return pa.table({"row": batch["row"]} | {name: pack(rows, rows.image, len(batch)) for name, rows in packed.items()})
