"""Finds a data set's files, and matches the names in label files to them."""

import functools
import os
import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from fairset.data import access
from fairset.data.images import SUFFIXES
from fairset.data.source import Source
from fairset.data.storage import is_remote
from fairset.errors import InputError

T = TypeVar("T")
Parser = Callable[[bytes, str, str], T]  # Takes a file's content, name and encoding.
MAX_LABEL_FILE_BYTES = 2 << 30
MAX_PER_IMAGE_FILE_BYTES = 32 << 20
MAX_FOLDER_DEPTH = 100
PAIRED_SUFFIXES = SUFFIXES | {".txt", ".xml", ".json"}
CLUTTER = frozenset({"thumbs.db", "desktop.ini", "__macosx"})
# Folders that say what a file is, not which one.
ROLE_FOLDERS = frozenset({"images", "jpegimages", "image_2", "labels", "annotations", "label_2"})
# AI Hub's words for label and source data, as whole folder names or in front of one.
AI_HUB_ROLE = re.compile(r"^[\d. ]*(라벨링|원천) ?데이터.*|^\[(라벨|원천)\] ?|^[tv][ls](?=[\d_]|$)")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in CLUTTER


def walk(root: Path) -> list[str]:
    """Relative paths of all files, without hidden ones and what file managers leave behind."""
    found = []

    def visit(folder: Path, prefix: str, above: frozenset[Path]) -> None:
        real = folder.resolve()
        if real in above:  # A link back to a parent.
            return
        if len(above) > MAX_FOLDER_DEPTH:
            raise InputError(f"{root} has folders nested deeper than the limit of {MAX_FOLDER_DEPTH}.")
        with os.scandir(folder) as entries:
            for entry in entries:
                if _is_clutter(entry.name):
                    continue
                if entry.is_dir():
                    visit(Path(entry.path), f"{prefix}{entry.name}/", above | {real})
                elif entry.is_file():
                    found.append(prefix + entry.name)

    try:
        if is_remote(root):
            # A key may hold two slashes in a row, which would make a part of its name an absolute path.
            names = (name for name in access.remote_files(root) if all(name.split("/")))
            return sorted(name for name in names if not any(map(_is_clutter, name.split("/"))))
        visit(root, "", frozenset())
        "".join(found).encode()
    except OSError as error:
        raise InputError(f"{error.filename or root} can't be listed: {access.cause(error)}.") from error
    except UnicodeEncodeError as error:
        name = ascii(next(name for name in found if error.object[error.start] in name))
        raise InputError(
            f"The name of {name} is not UTF-8. Unpack the set again with its archive's encoding."
        ) from error
    return sorted(found)


def suffix(name: str) -> str:
    _, dot, ending = name.rpartition(".")
    return dot + ending.lower() if dot and "/" not in ending else ""


def is_image(name: str) -> bool:
    return suffix(name) in SUFFIXES


def with_suffix(name: str, ending: str) -> str:
    return name[: len(name) - len(suffix(name))] + ending


def read_label_bytes(path: Path | str, limit: int = MAX_LABEL_FILE_BYTES) -> bytes:
    try:
        content = access.read_up_to(path, limit)
    except OSError as error:
        raise InputError(f"{path} can't be read: {access.cause(error)}.") from error
    if content is None:
        raise InputError(f"{path} is larger than the limit of {limit >> 20:,} MiB for a file of its kind.")
    return content


def decoded(content: bytes, name: str, encoding: str) -> str:
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(f"{name} is not {encoding} text. Name its encoding with --encoding.") from error


def read_text(path: Path, encoding: str, limit: int = MAX_LABEL_FILE_BYTES) -> str:
    return decoded(read_label_bytes(path, limit), path.name, encoding)


def read_each(source: Source, files: Iterable[str], parse: Parser[T]) -> Iterator[T | InputError]:
    """What `parse` makes of each image's label file, or why it could not: one bad file does not end a data set."""
    prefix = access.joined(source.root, "")

    def attempt(file: str) -> T | InputError:
        try:
            return parse(read_label_bytes(prefix + file, MAX_PER_IMAGE_FILE_BYTES), file, source.encoding)
        except InputError as error:
            return error

    return access.each(attempt, files, source.root)


def read_lines(path: Path, encoding: str) -> list[str]:
    return [line.strip() for line in read_text(path, encoding).splitlines() if line.strip()]


def parts(name: str) -> list[str]:
    """A name's folders and file, from any system, without anything that could lead out of a folder."""
    if "/" not in name and "\\" not in name and len(name) > 2:
        return [name]
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..") and part[1:] != ":"]


def _plain(name: str) -> str:
    """The same however case and Unicode composition were written."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def folded(name: str) -> tuple[str, ...]:
    return tuple(parts(_plain(name)))


@functools.lru_cache(4096)
def _without_roles(folders: str) -> tuple[str, ...]:
    return tuple(filter(None, (AI_HUB_ROLE.sub("", name) for name in parts(folders) if name not in ROLE_FOLDERS)))


def stem_key(name: str) -> tuple[str, ...]:
    """What an image and its label file have in common."""
    folders, _, file = _plain(name).replace("\\", "/").rpartition("/")
    return (*_without_roles(folders), file.rpartition(".")[0] if suffix(file) in PAIRED_SUFFIXES else file)


def split_in(words: Iterable[str]) -> str | None:
    """The split that the first of these folder or file names stands for, as `valid` or `train2017` do."""
    for word in words:
        if split := SPLIT_WORDS.get(word.lower().strip("0123456789_-. ")):
            return split
    return None


def split_named(text: object) -> str | None:
    """The split that a value such as `Validation` or a file name such as `det_train.json` stands for."""
    return split_in(re.split(r"[_. -]", str(text))) if text else None


@functools.lru_cache(4096)
def _split_of_folders(folders: str) -> str | None:
    return split_in(parts(folders))


def split_of(name: str) -> str | None:
    return _split_of_folders(name.replace("\\", "/").rpartition("/")[0])


class Finder:
    """Matches names to files under one root. It never looks outside, and never guesses between two files."""

    def __init__(self, root: Path, files: list[str] | None = None) -> None:
        self.root, self._files = root, files
        self._prefix, self._remote = access.joined(root, ""), is_remote(root)
        self._below: dict[str, Finder] = {}

    @functools.cached_property
    def _images(self) -> dict[str, None]:
        return dict.fromkeys(filter(is_image, walk(self.root)) if self._files is None else self._files)

    @functools.cached_property
    def _sorted(self) -> list[str]:
        return sorted(self._images)

    @functools.cached_property
    def _by_key(self) -> dict[tuple[str, ...], list[str]]:
        index = defaultdict(list)
        for file in self._images:
            index[stem_key(file)].append(file)
        return index

    @functools.cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[str]]:
        index: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for key, files in self._by_key.items():
            for start in range(len(key)):
                index[key[start:]] += files
        return index

    def within(self, *folders: str) -> "Finder":
        """A finder for a folder below, which shares this one's listing."""
        if not (folder := "/".join(parts("/".join(folders)))):
            return self
        if folder not in self._below:
            below = None
            if self._remote or self._files is not None:
                start, end = (bisect_left(self._sorted, folder + mark) for mark in "/0")  # 0 follows the slash.
                below = [file[len(folder) + 1 :] for file in self._sorted[start:end]]
            self._below[folder] = Finder(self.root / folder, below)
        return self._below[folder]

    def beside(self, folders: set[str]) -> list[str]:
        """The images that lie directly in these folders."""
        if self._remote or self._files is not None:
            return [file for file in self._images if file.rpartition("/")[0] in folders]
        found = ((folder, name) for folder in folders for name in os.listdir(self.path(folder)))  # noqa: PTH208
        names = (f"{folder}/{name}".lstrip("/") for folder, name in found if is_image(name) and not _is_clutter(name))
        return sorted(filter(self.exact, names))

    def path(self, relative: str) -> str:
        return self._prefix + relative

    def exact(self, name: str) -> str | None:
        relative = "/".join(parts(name.removeprefix(self._prefix)))
        if self._remote or (self._files is not None and relative in self._images):
            return relative if relative in self._images else None
        return relative if os.path.isfile(self._prefix + relative) else None  # noqa: PTH113 (never raises)

    def candidates(self, name: str) -> list[str]:
        """The files that fit the name best."""
        if same := self._by_key.get(key := stem_key(name)):
            return same if len(same) == 1 else [file for file in same if folded(file)[-1] == folded(name)[-1]] or same
        if key[-1:] not in self._by_ending:
            return []
        shorter = [file for start in range(1, len(key)) for file in self._by_key.get(key[start:], ())]
        if fitting := self._by_ending.get(key):
            return fitting + shorter if shorter else fitting
        # A path from another machine says nothing about our folders.
        return shorter or (self._by_ending[key[-1:]] if PureWindowsPath(name).anchor or "://" in name else [])

    def find(self, name: str) -> str | None:
        found = self.candidates(name)
        return found[0] if len(found) == 1 else None
