"""The workers of duplicate search: they embed images, and train the paper's small CNN."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa

from fairset.data import storage
from fairset.data.collections import image_bytes
from fairset.data.columns import to_arrow
from fairset.data.images import UnreadableImage
from fairset.duplicates import thumbnails
from fairset.duplicates.store import Glimpse, Store

BLANK = Glimpse("", (0, 0), np.zeros((8, 8, 3), np.uint8))

# Torch is imported where it is used: the driver needs these classes only to name them, and it takes seconds.


class EmbedImages:
    """Reads each image, or its `box`, once and stores its thumbnail. A stored shard is not read again."""

    def __init__(self, store: Store, encoder: str) -> None:
        self.store, self.encoder = store, encoder
        cv2.setNumThreads(1)  # Other workers have the other cores.

    @cached_property
    def embed(self) -> Callable[[Sequence[np.ndarray]], np.ndarray]:
        from fairset.models.embedder import load_embedder

        return load_embedder(self.encoder).embed

    def more_columns(self, batch: pa.Table, glimpses: list[Glimpse]) -> dict[str, pa.Array]:
        return {}

    def _read(self, batch: pa.Table) -> pa.Table:
        glimpses, errors = [], list[str | None]()
        for image in batch.to_pylist():
            try:
                content = image_bytes(image["path"], image["position"])
                glimpses.append(Glimpse.of_region(content, image["box"]) if "box" in image else Glimpse.of(content))
                errors.append(None)
            except UnreadableImage as error:
                glimpses.append(BLANK)
                errors.append(str(error))
        shard = pa.table({
            "row": batch["row"],
            "error": pa.array(errors, pa.string()),
            "digest": [glimpse.digest for glimpse in glimpses],
            "width": [glimpse.size[0] for glimpse in glimpses],
            "height": [glimpse.size[1] for glimpse in glimpses],
            "vector": to_arrow(self.embed([glimpse.pixels for glimpse in glimpses]).astype(np.float16)),
            **self.more_columns(batch, glimpses),
        })  # fmt: skip
        self.store.write(batch, shard, [thumbnails.to_bytes(glimpse.pixels) for glimpse in glimpses])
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
    from fairset.models.embedder import squares

    torch.manual_seed(seed)
    network = small_cnn.body()
    views = torch.cat([squares([pixels], small_cnn.SIDE) for pixels in store.reader().pixels(rows)])
    yield from (1 for _ in small_cnn.train(network, views, torch.tensor(labels)))
    storage.write_whole(save_to, save(network.state_dict()))
