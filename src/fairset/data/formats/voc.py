"""Pascal VOC: an XML file per image. Edges are taken as they stand, as labelling tools write them."""

from pathlib import Path, PurePosixPath

from lxml import etree
from lxml.builder import E

from fairset.data.builder import Builder
from fairset.data.class_map import class_name
from fairset.data.fields import scalars
from fairset.data.files import MAX_PER_IMAGE_FILE_BYTES, read_label_bytes, suffix
from fairset.data.formats import common
from fairset.data.formats.common import Edits, Files, Layout
from fairset.data.schema import EDGES, Dataset
from fairset.data.source import Source
from fairset.data.xml_files import dump_xml, parse_xml, text_of

TAGS = ("xmin", "ymin", "xmax", "ymax")
IMAGE_TAGS = frozenset({"filename", "path", "segmented"})
KNOWN = frozenset({"name", "bndbox", "difficult"})


def _parse(source: Source, content: bytes, name: str) -> etree._Element:
    return parse_xml(content, name, source.encoding, "annotation")


def _number(element: etree._Element, path: str) -> float:
    try:
        return float(text_of(element, path).replace(",", "."))
    except ValueError:
        raise ValueError(f"expected a number in <{path}>, got {text_of(element, path)!r}") from None


def read(builder: Builder, files: list[str]) -> list[str]:
    def parsed(path: Path) -> etree._Element:
        return _parse(builder.source, read_label_bytes(path, MAX_PER_IMAGE_FILE_BYTES), path.name)

    layout = Layout(builder, files)
    layout.pair_all([file for file in files if suffix(file) == ".xml"], lambda path: text_of(parsed(path), "filename"))
    for row, root in layout.contents(layout.add_images(), parsed):
        _read_file(builder, row, root)
    builder.sort_classes()
    return layout.files


def _field_name(leaf: etree._Element) -> str:
    return ".".join([str(element.tag) for element in (*leaf.iterancestors(), leaf) if element.getparent() is not None])


def _read_file(builder: Builder, row: int, root: etree._Element) -> None:
    entry = builder.entries[row]
    builder.declare_size(entry, text_of(root, "size/width"), text_of(root, "size/height"))
    leaves = (*root.iterchildren(etree.Element), *root.iterfind("source/*"), *root.iterfind("owner/*"))
    entry.fields = scalars({_field_name(leaf): leaf.text for leaf in leaves if not len(leaf)}, IMAGE_TAGS)
    for position, element in enumerate(root.findall("object")):
        try:
            box, name = [_number(element, f"bndbox/{tag}") for tag in TAGS], text_of(element, "name")
            if not name:
                raise ValueError("it has no <name>")
        except ValueError as error:
            builder.skip_label(row, f"object {position + 1}", str(error))
            continue
        others = {str(child.tag) for child in element.iterchildren(etree.Element)} - KNOWN
        difficult = common.is_set(text_of(element, "difficult"))
        label = builder.class_of(class_name(name))
        builder.add_label(row, str(position + 1), position, label, box, difficult, "polygon" in others)
        builder.extras |= {f"<{tag}>" for tag in others}


def _annotation(name: str, width: int, height: int) -> etree._Element:
    return E.annotation(E.filename(name), E.size(E.width(str(width)), E.height(str(height)), E.depth("3")))


def _object(name: str, edges: list[str], difficult: bool = False) -> etree._Element:
    box = E.bndbox(*(E(tag, edge) for tag, edge in zip(TAGS, edges, strict=True)))
    return E.object(E.name(name), E.difficult(str(int(difficult))), box)


def _whole_pixels(xyxy: tuple[float, ...]) -> list[str]:
    """Many VOC readers take integers only."""
    x1, y1, x2, y2 = map(round, xyxy)
    return [str(edge) for edge in (x1, y1, max(x2, x1 + 1), max(y2, y1 + 1))]


def rewrite(dataset: Dataset, edits: Edits, dropped: set[int]) -> Files:
    files, new_file = (
        common.without_dropped(dataset, common.image_lists(dataset), dropped),
        common.beside(dataset, ".xml"),
    )
    for row, changes, file, original in common.originals(dataset, edits):
        place = dataset.table["place"][row].as_py()
        root = (
            _parse(dataset.source, original, file)
            if file
            else _annotation(PurePosixPath(place).name, *dataset.sizes[row])
        )
        elements = root.findall("object")
        for edit in changes:
            if edit.position is None:
                root.append(element := _object("", [""] * 4))
                element.find("name").addnext(E.truncated("0"))  # type: ignore[union-attr]
                element.find("name").addnext(E.pose("Unspecified"))  # type: ignore[union-attr]
            else:
                element = elements[edit.position]
            if edit.deletes:
                root.remove(element)
            values = {} if edit.label is None else {"name": dataset.classes[edit.label]}
            if edit.xyxy:
                values |= dict(zip((f"bndbox/{tag}" for tag in TAGS), _whole_pixels(edit.xyxy), strict=True))
            for path, value in values.items():
                element.findall(path)[0].text = value
        files[file or new_file(place)] = dump_xml(root, dataset.source.encoding)
    return files


def write(dataset: Dataset) -> tuple[Files, list[str]]:
    names = common.flat_names(dataset)
    files = common.write_split_lists(dataset, names, "ImageSets/Main")
    for name, image in zip(names, dataset.table.to_pylist(), strict=True):
        root = _annotation(name.name, image["width"], image["height"])
        for label in image["labels"]:
            edges = [common.number(label[edge], 4) for edge in EDGES]
            root.append(_object(dataset.classes[label["label"]], edges, label["ignore"]))
        files[f"Annotations/{name.stem}.xml"] = etree.tostring(root, encoding="utf-8", pretty_print=True)
    return files, [f"JPEGImages/{name}" for name in names]
