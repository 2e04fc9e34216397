"""Where a data set lies, and how to read it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Source:
    path: Path
    images: Path | None = None
    encoding: str = "utf-8"

    @property
    def root(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent
