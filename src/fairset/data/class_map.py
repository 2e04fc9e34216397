"""Merges, renames and leaves out classes."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

CLASSES_SHOWN = 30


def class_name(value: object) -> str:
    """The same however it was spaced or composed, and whether an id was written as 7 or 7.0."""
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    return unicodedata.normalize("NFC", " ".join(str(whole).split()))


@dataclass(frozen=True)
class ClassChange:
    """How a data set's classes differ from those in its files."""

    names: dict[str, str | None]  # Every class of the files, in order, and its new name. None leaves it out.
    labels: np.ndarray  # Image, position and new class (-1 for none) of each label that a copy must change.

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(name for name in self.names.values() if name is not None))

    @property
    def lookup(self) -> np.ndarray:
        """The new class by the old, or -1."""
        numbers = {name: label for label, name in enumerate(self.classes)}
        return np.array([-1 if name is None else numbers[name] for name in self.names.values()], np.int64)


def new_names(classes: list[str], mapping: Mapping[str, str | None]) -> tuple[dict[str, str | None], str | None]:
    """Each class's new name, and which names in the mapping fit no class. Case counts only where it must."""
    wanted = {class_name(old): new and class_name(new) for old, new in mapping.items()}
    loose = {old.casefold(): new for old, new in wanted.items() if old not in classes}
    names = {name: wanted[name] if name in wanted else loose.get(name.casefold(), name) for name in classes}
    folded = {name.casefold() for name in classes}
    unknown = " or ".join(old for old in wanted if old.casefold() not in folded)
    return names, f"no class is called {unknown}; there are {', '.join(classes[:CLASSES_SHOWN])}" if unknown else None
