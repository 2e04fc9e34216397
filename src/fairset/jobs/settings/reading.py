"""How a data set is read."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from fairset.data.source import Source
from fairset.jobs.settings.common import Encoding, Location, Settings


class ReadSettings(Settings):
    dataset: Location = Field(description="A folder or a file. Its format is recognised.")
    images: Location | None = Field(None, description="The images' folder, if they are not with the labels.")
    encoding: Encoding = Field("utf-8", description="The label files' text encoding.")

    def source(self) -> Source:
        return self.source_at(self.dataset, self.images)

    def source_at(self, path: Path, images: Path | None = None) -> Source:
        """Another data set of the same job, read in the same way."""
        return Source(path, images, self.encoding)


class ConvertSettings(ReadSettings):
    to: Literal["coco", "yolo", "voc", "kitti"] = Field(description="The format to write.")
    out: Location = Field(description="A new or empty folder.")
