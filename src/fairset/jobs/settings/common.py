"""The kinds of value that settings have, and their base class."""

import codecs
import os
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
)

from fairset.data.storage import is_remote, location
from fairset.errors import InputError


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name} is not an encoding; try utf-8, cp949 or utf-16") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None


def as_location(name: object) -> Path:
    if not isinstance(name, str | os.PathLike) and not is_remote(name):
        raise ValueError("expected a path or a URI")
    try:
        path = location(str(name))
    except (ImportError, ValueError) as error:
        raise ValueError(f"{name} is a kind of URI that can't be opened here ({error})") from None
    return path if is_remote(path) else Path(os.path.normpath(path.expanduser().absolute()))


def _model(name: str) -> str:
    return str(Path(name).absolute()) if name not in ("default", "cnn") and Path(name).is_dir() else name


Model = Annotated[str, AfterValidator(_model)]


Location = Annotated[Path, PlainValidator(as_location), PlainSerializer(str)]
Encoding = Annotated[str, AfterValidator(_encoding)]
LinkImages = Annotated[bool, Field(description="Link to the input's images in the exported set, and copy none.")]
Pattern = Annotated[str, AfterValidator(_pattern)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def checked(cls, **values: Any) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            causes = (
                f"{str(e['loc'][0]).replace('_', '-')}: {e['msg'].removeprefix('Value error, ')}"
                for e in error.errors()
            )
            raise InputError("; ".join(causes) + ".") from None
