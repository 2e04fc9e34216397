"""Where a data set lies, and how to read it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class Source:
    path: Path
    images: Path | None = None
    encoding: str = "utf-8"
    class_map: dict[str, str | None] = field(default_factory=dict)  # A class's new name, or None to leave it out.
    field_map: dict[str, str] = field(default_factory=dict)  # Where a JSON file or a table keeps what we need.

    @cached_property
    def is_folder(self) -> bool:
        return self.path.is_dir()

    @cached_property
    def root(self) -> Path:
        return self.path if self.is_folder else self.path.parent
