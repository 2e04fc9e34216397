import io

import numpy as np
import pytest
from helpers import boxes, coco, encoded, photo, read
from PIL import ExifTags, Image, ImageOps

import fairset
from fairset.data.export import edited_copy, write_files
from fairset.data.images import UnreadableImage, damage, decode, probe
from fairset.data.schema import Edit


def marked(orientation, format="JPEG"):
    """Stored as 100×50, black, with a white box at (8, 16, 32, 40)."""
    image, exif = Image.new("RGB", (100, 50)), Image.Exif()
    image.paste("white", (8, 16, 32, 40))
    exif[ExifTags.Base.Orientation] = orientation
    return encoded(image, format, exif=exif)


def white_box(content):
    return decode(content).convert("L").point(lambda value: 255 * (value > 128)).getbbox()


@pytest.mark.parametrize(
    ("image", "format", "colour"),
    [
        (Image.new("L", (8, 8), 90), "PNG", (90, 90, 90)),
        (Image.new("RGB", (8, 8), (255, 0, 0)).convert("P"), "PNG", (255, 0, 0)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", (0, 255, 255)),
        (Image.new("I;16", (8, 8), 32768), "PNG", (128, 128, 128)),
        (Image.new("I;16", (8, 8), 16384), "TIFF", (64, 64, 64)),
        (Image.new("RGB", (8, 8), (0, 0, 255)), "WEBP", (0, 0, 255)),
        (Image.new("LA", (8, 8), (0, 128)), "PNG", (127, 127, 127)),
        (Image.new("F", (8, 8), 0.5), "TIFF", (127, 127, 127)),
        (Image.new("I;16B", (8, 8), 16384), "TIFF", (64, 64, 64)),
        (Image.new("1", (8, 8), 1), "TIFF", (255, 255, 255)),
    ],
)
def test_every_mode_gives_the_picture_that_a_viewer_shows(image, format, colour):
    assert np.asarray(decode(encoded(image, format)))[4, 4] == pytest.approx(colour, abs=3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_the_header_gives_the_size_that_decoding_does(format):
    assert probe(marked(6, format))[:2] == decode(marked(6, format)).size == (50, 100)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_every_orientation_is_turned_as_pillow_turns_it(format):
    for content in (marked(orientation, format) for orientation in range(1, 9)):
        assert decode(content).tobytes() == ImageOps.exif_transpose(Image.open(io.BytesIO(content))).tobytes()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "BMP"])
def test_a_whole_image_is_told_from_a_truncated_one(format):
    content = encoded(photo(0), format)
    assert not damage(content) and not damage(content + b"a camera's trailer") and damage(content[:-900])


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_on_the_stored_pixels_are_turned_upright_and_back(write, tmp_path, orientation):
    content = marked(orientation)
    dataset = read(write({"labels.json": coco(["a.jpg"], [(1, 1, [8, 16, 24, 24])]), "a.jpg": content}))
    assert (boxes(dataset), dataset.problems) == ({"a.jpg": [("car", *white_box(content))]}, [])
    write_files(tmp_path / "out", *edited_copy(dataset, [Edit(0, 0, xyxy=(1, 2, 30, 70))]))
    assert boxes(read(tmp_path / "out")) == {"a.jpg": [("car", 1, 2, 30, 70)]}


def test_labels_on_the_upright_pixels_stay(write):
    labels = coco([{"file_name": "a.jpg", "width": 50, "height": 100}], [(1, 1, [10, 8, 24, 24])])
    dataset = read(write({"labels.json": labels, "a.jpg": marked(6)}))
    assert (boxes(dataset), dataset.problems) == ({"a.jpg": [("car", *white_box(marked(6)))]}, [])


def test_inspect_lists_truncated_and_foreign_files(write):
    whole = encoded(Image.effect_noise((100, 50), 60), "JPEG")
    folder = write({"labels.json": coco(["a.jpg", "b.jpg"], []), "a.jpg": whole[:-500], "b.jpg": "<html>"})
    listed = {problem["file"]: problem["cause"] for problem in fairset.inspect(folder)["problems"]}
    assert "truncated" in listed["a.jpg"] and "not an image" in listed["b.jpg"]


def test_too_many_pixels_are_refused_from_the_header():
    assert probe(b"P5 10000 10000 255 ")[:2] == (10_000, 10_000)
    with pytest.raises(UnreadableImage, match="exceeds limit"):
        decode(b"P5 20000 20000 255 ")
