"""Reads and writes XML label files. Entities are never expanded."""

import codecs
import functools

from lxml import etree

from fairset.data.files import decoded
from fairset.errors import InputError


@functools.cache
def _parser(encoding: str | None) -> etree.XMLParser:
    return etree.XMLParser(resolve_entities=False, no_network=True, collect_ids=False, encoding=encoding)


def parse_xml(content: bytes, name: str, encoding: str, tag: str) -> etree._Element:
    """A file declares its own encoding, unless the user names one."""
    if encoding != "utf-8":
        content = decoded(content, name, encoding).encode()
    parser = _parser(None if encoding == "utf-8" else "utf-8")
    try:
        root = etree.fromstring(content.removeprefix(codecs.BOM_UTF8).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        hint = " Name its encoding with --encoding." if "encoding" in str(error).lower() else ""
        raise InputError(f"{name} is not valid XML: {error.msg}.{hint}") from error
    declared = root.getroottree().docinfo.internalDTD if b"!" in content else None
    if declared and (declared.entities() or next(root.iter(etree.Entity), None) is not None):
        raise InputError(f"{name} uses XML entities, which are not expanded.")
    if root.tag != tag:
        raise InputError(f"Expected an <{tag}> in {name}, got <{root.tag!s}>.")
    return root


def dump_xml(root: etree._Element, encoding: str) -> bytes:
    head = "" if encoding == "utf-8" else f'<?xml version="1.0" encoding="{encoding.replace("_", "-")}"?>\n'
    return (head + etree.tostring(root.getroottree(), encoding="unicode")).encode(encoding, "xmlcharrefreplace")


def text_of(element: etree._Element, path: str) -> str:
    return (element.findtext(path) or "").strip()
