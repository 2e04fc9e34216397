"""The workers of duplicate search: they embed images, and train the paper's small CNN."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from fairset.data import storage
from fairset.data.collections import image_bytes
from fairset.data.columns import to_arrow
from fairset.data.images import UnreadableImage
from fairset.duplicates.memory import Memory, Recalled
from fairset.duplicates.store import Glimpse, Store
from fairset.models.embedder import Embed, load_embedder, squares

BLANK = Glimpse("", (0, 0), np.zeros((8, 8, 3), np.uint8))

# Torch is imported where it is used: the driver needs these classes only to name them, and it takes seconds.


class EmbedImages:
    """Reads each image, or its `box`, once and stores its thumbnail. A stored shard is not read again."""

    def __init__(self, store: Store, encoder: str, memory: Memory | None = None) -> None:
        self.store, self.encoder, self.memory = store, encoder, memory
        cv2.setNumThreads(1)  # Other workers have the other cores.

    @cached_property
    def embed(self) -> Embed:
        return load_embedder(self.encoder)

    def more_columns(self, batch: pa.Table, glimpses: list[Glimpse]) -> dict[str, pa.Array]:
        return {}

    def _look(self, image: dict[str, Any]) -> Glimpse | Recalled:
        content = image_bytes(image["path"], image["position"])
        if "box" in image:
            return Glimpse.of_region(content, image["box"])
        return (self.memory and self.memory.recall(content)) or Glimpse.of(content)

    def _read(self, batch: pa.Table) -> pa.Table:
        seen, errors = [], list[str | None]()
        for image in batch.to_pylist():
            try:
                seen.append(self._look(image))
                errors.append(None)
            except UnreadableImage as error:
                seen.append(BLANK)
                errors.append(str(error))
        new = [image for image in seen if isinstance(image, Glimpse)]
        embedded = iter(self.embed([glimpse.pixels for glimpse in new]) if new else ())
        vectors = [image.vector if isinstance(image, Recalled) else next(embedded) for image in seen]
        shard = pa.table({
            "row": batch["row"],
            "error": pa.array(errors, pa.string()),
            "digest": [image.digest for image in seen],
            "width": [image.size[0] for image in seen],
            "height": [image.size[1] for image in seen],
            "vector": to_arrow(np.array(vectors, np.float16)),
            **self.more_columns(batch, new),
        })  # fmt: skip
        self.store.write(batch, shard, [image.thumbnail for image in seen])
        return shard

    def __call__(self, batch: pa.Table) -> pa.Table:
        shard = self.store.shard(batch)
        return self._read(batch) if shard is None else shard


class EmbedAgain(EmbedImages):
    """Embeds stored thumbnails with another encoder."""

    def __call__(self, batch: pa.Table) -> pa.Table:
        vectors = self.embed(list(self.store.reader().pixels(batch["row"].to_numpy())))
        return pa.table({"row": batch["row"], "vector": to_arrow(vectors.astype(np.float16))})


def train_cnn(store: Store, rows: np.ndarray, labels: np.ndarray, seed: int, save_to: Path) -> Iterator[int]:
    """Yields the number of steps taken since it last did."""
    import torch
    from safetensors.torch import save

    from fairset.models import small_cnn

    torch.manual_seed(seed)
    network = small_cnn.body()
    views = torch.tensor(np.concatenate([squares([pixels], small_cnn.SIDE) for pixels in store.reader().pixels(rows)]))
    yield from (1 for _ in small_cnn.train(network, views, torch.tensor(labels)))
    storage.write_whole(save_to, save(network.state_dict()))
