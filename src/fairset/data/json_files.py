"""Reads and writes JSON label files."""

import codecs
import gc
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from fairset.data.files import MAX_LABEL_FILE_BYTES, decoded, read_label_bytes
from fairset.errors import InputError

ITEMS_AT_ONCE = 2048
Chunks = Iterator[list[Any]]


@contextmanager
def no_collections() -> Iterator[None]:
    """Collections take half of the time on a million boxes, and find nothing."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def parse_json(content: bytes, name: str, encoding: str) -> Any:
    try:
        with no_collections():
            return json.loads(decoded(content, name, encoding))
    except RecursionError as error:
        raise InputError(f"{name} is not valid JSON: it is nested too deeply.") from error
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON: {error}.") from error


def load_json(path: Path, encoding: str, limit: int = MAX_LABEL_FILE_BYTES) -> Any:
    return parse_json(read_label_bytes(path, limit), path.name, encoding)


def load_in_chunks(path: Path, encoding: str, long_list: str) -> tuple[dict[str, Any], Chunks]:
    """A document, and apart from it the items of its one long list, so that masks are never all in memory.

    A document that is itself a list is taken for that one.
    """
    content = read_label_bytes(path)
    if encoding != "utf-8":
        content = decoded(content, path.name, encoding).encode()

    def chunks(items: list[Any], raw: bool) -> Chunks:
        items.reverse()  # So that each chunk can be let go of.
        while items:
            chunk = items[: -ITEMS_AT_ONCE - 1 : -1]
            del items[-ITEMS_AT_ONCE:]
            yield parsed(b"[%b]" % b",".join(chunk)) if raw else chunk

    def parsed(text: bytes) -> Any:
        try:
            return msgspec.json.decode(text)
        except (ValueError, RecursionError):
            return parse_json(text, path.name, "utf-8")

    try:
        start = len(codecs.BOM_UTF8) * content.startswith(codecs.BOM_UTF8)
        top = msgspec.json.decode(memoryview(content)[start:], type=dict[str, msgspec.Raw] | list[msgspec.Raw])
        if isinstance(top, list):
            return {}, chunks(top, raw=True)
        items = msgspec.json.decode(top.pop(long_list, b"[]"), type=list[msgspec.Raw])
        return {name: parsed(bytes(value)) for name, value in top.items()}, chunks(items, raw=True)
    except (ValueError, RecursionError):
        # Python writes NaN, which is not JSON. Its own parser takes that, and says on which line any other fault is.
        whole = parse_json(content, path.name, "utf-8")
    document = whole if isinstance(whole, dict) else {long_list: whole}
    if not isinstance(items := document.pop(long_list, None) or [], list):
        raise InputError(f"{path.name} holds no list of {long_list}.")
    return document, chunks(items, raw=False)


def dump_json(content: Any, encoding: str = "utf-8", like: bytes = b"") -> bytes:
    """Indented as the file `like` is."""
    indent = found[1].decode() if (found := re.search(rb"^.{1,4}\r?\n([ \t]+)", like[:100])) else None
    try:
        return json.dumps(content, ensure_ascii=False, indent=indent).encode(encoding)
    except UnicodeEncodeError:
        return json.dumps(content, indent=indent).encode(encoding)


def key(value: Any) -> str:
    """An id, the same whether it was written as 7, 7.0 or "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def next_id(items: list[Any], name: str = "id") -> int:
    ids = (key(item.get(name)) for item in items if isinstance(item, dict))
    return max((int(id) for id in ids if id.isdecimal()), default=0) + 1
