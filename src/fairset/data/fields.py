"""What a data set says about an image besides its labels: who labelled it, its video, the weather."""

from collections import defaultdict
from collections.abc import Container, Mapping
from typing import Any

from fairset.data.schema import Entry

ANNOTATOR_KEYS = frozenset({"annotator", "annotator_id", "created_by", "labeler", "labeller", "worker", "worker_id"})
# Groups whose members need no prefix to be understood.
PLAIN_GROUPS = ("attributes", "extra", "metadata")
MAX_DEPTH = 3


def scalars(item: Mapping[str, Any], used: Container[str] = (), depth: int = MAX_DEPTH) -> dict[str, str] | None:
    """The plain values that are not among the `used` keys, as text. Nested ones have dots in their names."""
    found: dict[str, str] = {}
    for name, value in item.items():
        if name in used or value is None or isinstance(value, list | tuple | bytes):
            continue
        if isinstance(value, dict):
            prefix = "" if name in PLAIN_GROUPS else f"{name}."
            inner = scalars(value, (), depth - 1) if depth else None
            found = {prefix + key: text for key, text in (inner or {}).items() if prefix + key not in used} | found
        elif text := str(value).strip():
            found[name] = text
    return found or None


class Annotators:
    """Who drew each image's labels, where the labels say so and not the image."""

    def __init__(self) -> None:
        self._names: dict[int, set[str]] = defaultdict(set)

    def add(self, image: int, label: Mapping[str, Any]) -> None:
        for item in (label, label.get("attributes")):
            if isinstance(item, dict) and not ANNOTATOR_KEYS.isdisjoint(item):
                self._names[image].update(str(item[key]) for key in ANNOTATOR_KEYS if item.get(key) not in (None, ""))

    def images(self) -> list[int]:
        return list(self._names)

    def credit(self, image: int, entry: Entry) -> None:
        if names := self._names.pop(image, None):
            entry.fields = {"annotator": ", ".join(sorted(names))} | (entry.fields or {})
