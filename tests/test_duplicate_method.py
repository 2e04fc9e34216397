import numpy as np
import pytest
from helpers import encoded, photo
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

import fairset
from fairset.duplicates import search
from fairset.duplicates.alignment import Picture
from fairset.duplicates.evaluation import compare_models
from fairset.duplicates.groups import keepers, split_groups
from fairset.duplicates.store import Glimpse
from fairset.duplicates.verification import GRADES, compare, grade


def captioned(image, colour="yellow", bar=False):
    draw = ImageDraw.Draw(image := image.copy())
    if bar:
        draw.rectangle((0, 195, 320, 232), "black")
    draw.text((25, 200), "Not for resale 2024", colour, font_size=28)
    return image


EDITS = {
    "crop": lambda image: image.crop((50, 10, 300, 190)),
    "mirror": ImageOps.mirror,
    "quarter turn": lambda image: image.rotate(90, expand=True),
    "turned crop": lambda image: image.crop((30, 20, 300, 230)).rotate(270, expand=True),
    "tilt": lambda image: image.rotate(9, Image.BICUBIC),
    "grey and dark": lambda image: ImageEnhance.Brightness(image.convert("L")).enhance(0.6),
    "border": lambda image: ImageOps.expand(image, 40, "white"),
    "letterbox": lambda image: ImageOps.pad(image, (320, 320), color="black"),
    "caption": captioned,
    "caption bar": lambda image: captioned(image, "white", bar=True),
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
    "stretch": lambda image: image.resize((200, 300)),
    "24 megapixels": lambda image: image.resize((5664, 4248)),
    "thumbnail": lambda image: image.resize((64, 48)),
}


def graded(a, b, likeness=0.8):
    pictures = (Picture(glimpse.pixels, glimpse.size) for glimpse in map(Glimpse.of, (a, b)))
    return GRADES[grade(np.array([compare(*pictures, likeness).similarity]))[0]]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with fairset.open_index(tmp_path_factory.mktemp("index")) as index:
        for seed in range(60):
            index.add(f"photo {seed}", encoded(photo(seed)), "train")
        yield index


@pytest.mark.parametrize("edit", EDITS)
def test_a_copy_survives_an_edit_and_the_edit_alone_is_no_clue(index, edit):
    for seed in range(3):
        matches = index.query(encoded(EDITS[edit](photo(seed)), quality=60))
        assert [(match.id, match.split, match.grade) for match in matches] == [(f"photo {seed}", "train", "near")]
        assert index.query(encoded(EDITS[edit](photo(100 + seed)))) == []


def test_the_same_pixels_in_another_format_are_exact():
    for image in (photo(0), photo(0, (32, 32)), Image.new("RGB", (50, 50))):
        assert graded(encoded(image, "PNG"), encoded(image, "BMP")) == "exact"
    assert graded(*(encoded(Image.new("RGB", (50, 50), colour)) for colour in ("black", "white"))) == "different"


def test_tiny_pictures_are_aligned():
    scene = photo(0, (200, 200))
    a, b = (encoded(scene.resize((32, 32), box=box), "PNG") for box in ((0, 0, 170, 170), (25, 15, 180, 170)))
    assert (graded(a, b), graded(a, encoded(photo(1, (32, 32))))) == ("near", "different")


def written(seed):
    """A small 7 on black, in another hand for each seed."""
    rng, image = np.random.default_rng(seed), Image.new("L", (224, 224))
    corners = np.array([(50, 50), (170, 50), (100, 190)]) + rng.normal(0, 9, (3, 2))
    ImageDraw.Draw(image).line(corners.ravel().tolist(), 255, int(rng.integers(16, 28)), "curve")
    return image.resize((28, 28), Image.BOX)


def test_cut_outs_with_a_like_outline_are_no_copies():
    grades = [graded(encoded(written(seed), "PNG"), encoded(written(seed + 1), "PNG")) for seed in range(40)]
    assert sum(grade in ("exact", "near") for grade in grades) <= 1


@pytest.mark.parametrize("edit", [lambda image: image, ImageOps.mirror, lambda image: image.resize((48, 36))])
def test_a_cut_out_is_known_after_an_edit(edit):
    for seed in range(10):
        assert graded(encoded(edit(written(seed)), quality=60), encoded(written(seed), "PNG")) in ("exact", "near")


def test_black_where_a_drawing_had_white_is_a_change():
    def face(mouth_height):
        draw = ImageDraw.Draw(image := Image.new("RGB", (384, 384), "white"))
        draw.ellipse((24, 24, 360, 360), "black")
        for x in (110, 225):
            draw.ellipse((x, 110, x + 50, 180), "white")
        draw.rounded_rectangle((110, 240, 275, 240 + mouth_height), 12, "white")
        return image.resize((96, 96), Image.BOX)

    assert graded(encoded(face(25), "PNG"), encoded(face(60), "PNG")) == "similar"
    assert graded(encoded(face(25), "PNG"), encoded(face(25).resize((200, 200)), quality=60)) == "near"


@pytest.mark.parametrize("lane", [lambda x: (x, 40 + x // 2), lambda x: (x, 150)], ids=["towards us", "side on"])
def test_frames_of_a_fixed_camera_with_other_traffic_are_no_copies(lane):
    def frame(*cars):
        draw = ImageDraw.Draw(image := photo(0))
        draw.line((*lane(0), *lane(320)), "grey", 44)
        for x, colour in cars:
            draw.rectangle((x - 16, lane(x)[1] - 9, x + 16, lane(x)[1] + 9), colour, "black")
        return encoded(image)

    assert graded(frame((40, "red"), (170, "white")), frame((100, "blue"), (250, "yellow"))) == "similar"


def test_a_chain_of_copies_is_not_one_group():
    chain = np.array([[n, n + 1] for n in range(5)])
    assert keepers(np.arange(6), chain).tolist() == [0, 0, 2, 2, 4, 4]
    assert keepers(np.array([1, 0, 2, 3, 4, 5]), chain).tolist() == [1, 1, 1, 3, 3, 5]


def test_a_split_keeps_groups_whole_and_classes_balanced():
    rng = np.random.default_rng(0)
    group = rng.integers(0, 200, 3000)
    label = np.where(group < 20, 2, rng.integers(0, 2, 3000))
    part = split_groups(group, np.arange(3000), label, np.array([0.7, 0.1, 0.2]), rng)
    assert all(len(set(part[group == member])) == 1 for member in range(200))
    for kind in range(3):
        assert np.bincount(part[label == kind]) / (label == kind).sum() == pytest.approx([0.7, 0.1, 0.2], abs=0.04)


def test_approximate_search_finds_what_exact_search_does():
    rng = np.random.default_rng(0)
    raw = rng.normal(size=(30_000, 200)).astype(np.float32)
    whitening = search.Whitening.fit(raw)
    base, queries = (
        whitening.apply(raw),
        whitening.apply(raw[:500] + 0.6 * rng.normal(size=(500, 200)).astype(np.float32)),
    )
    exact, approximate = (search.nearest(base, queries, 3, exact)[1][:, 0] for exact in (True, False))
    assert exact.tolist() == list(range(500)) and (exact == approximate).mean() >= 0.98


def test_the_papers_table():
    def wrong(count, total):
        return np.arange(total) < count

    table = compare_models({
        "memoriser": (wrong(180, 900), wrong(0, 100), wrong(20, 100)),
        "learner": (wrong(171, 900), wrong(19, 100), wrong(19, 100)),
    })  # fmt: skip
    first, second = table["models"]
    figures = [first[name]["value"] for name in ("old_error", "fair_error", "duplicate_error", "gap", "relative_gap")]
    assert figures == pytest.approx([0.18, 0.2, 0, 0.02, 1 / 9], abs=1e-5)
    assert (first["model"], first["fair_rank"], table["ranking_changed"]) == ("memoriser", 2, True)
    assert first["gap"]["low"] > 0 > second["gap"]["low"]
