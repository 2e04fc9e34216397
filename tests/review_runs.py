"""One small run of each kind that people review, made by the real commands, and ways to decide on it."""

import json
import shutil
import threading
from contextlib import contextmanager, nullcontext
from functools import partial

import pytest
from helpers import encoded, photo
from PIL import ImageOps
from test_clean_predictions import detector

import fairset
from fairset.demo import write_road_scenes
from fairset.jobs import session, set_checks
from fairset.jobs.cluster import connected
from fairset.jobs.pools import inline
from fairset.jobs.review import open_review, record
from fairset.jobs.settings.review import ReviewSettings
from fairset.web.review_server import ReviewServer

MARKUP = "<img src=x onerror=alert(1)>"
FORMULA = "=cmd|' 계산'!A0"
CLASSES = ["승용차", MARKUP, "pedestrian", FORMULA]
VALIDATE = {"fid_weights": "off", "face_detector": "off", "lpips_weights": "off", "distance_slack": 3, "quiet": True}


def _write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def _clean(root):
    write_road_scenes(root / "set", images=120, errors=0, seed=1)
    (root / "results.json").write_text(json.dumps(detector(root / "set", 0)))
    write_road_scenes(root / "set", images=120, errors=32, seed=1)
    labels = json.loads((root / "set/labels.json").read_bytes())
    for category, name in zip(labels["categories"], CLASSES, strict=True):
        category["name"] = name
    for image in labels["images"]:
        name = f"images/도로 <b>{image['id']}.jpg"
        (root / "set" / image["file_name"]).rename(root / "set" / name)
        image["file_name"] = name
    (root / "set/labels.json").write_text(json.dumps(labels))
    clean = partial(fairset.clean, root / "set", predictions=[root / "results.json"], quiet=True)
    clean(out=root / "run")
    clean(out=root / "dropping", policy="drop", max_drop=0.1)
    labels = opened(shutil.copytree(root / "run", root / "decided")).labels
    for position, answer in enumerate(("reject", "drop", "accept")):
        labels.decide(position, "Ann", answer)
    clean(out=root / "next", decisions=root / "decided")


def _dedup(root):
    def small(seed):
        return photo(seed, (96, 72))

    seeds = {"train": range(30), "test": range(30, 70), "pool": range(70, 84)}
    files = {f"{split}/{('dog', 'cat')[n % 2]}/{n}.jpg": encoded(small(n)) for split in seeds for n in seeds[split]}
    files["test/cat/same.jpg"] = files["train/cat/1.jpg"]
    files[f"test/dog/{MARKUP}.jpg"] = encoded(ImageOps.mirror(small(4)))
    _write(root, files)
    fairset.dedup(root / "train", test=root / "test", replace_from=root / "pool", out=root / "run", quiet=True)


def _validate(root):
    """The two kinds differ in format, name and partly in shape, all of which the Turing test must hide."""
    files = {f"real/photo{n}.jpg": encoded(photo(n, (96, 64)), quality=98, subsampling=0) for n in range(50)}
    files |= {f"made/made{n}.png": encoded(photo(n, (96, 64 if n % 9 else 72)), "PNG") for n in range(100, 156)}
    files["made/copy.png"] = encoded(ImageOps.mirror(photo(7, (96, 64))), "PNG")
    _write(root, files)
    fairset.validate(root / "made", real=root / "real", out=root / "run", **VALIDATE)


def make_runs(root):
    """Each kind's folder holds its inputs and its `run`."""
    with connected(), inline(2), pytest.MonkeyPatch.context() as patch:
        patch.setattr(session, "placed", lambda _: nullcontext())  # Workers would take longer to start than to work.
        patch.setattr(set_checks, "AVERAGED_IMAGES", 2)
        _clean(root / "clean")
        _dedup(root / "dedup")
        _validate(root / "validate")
    return root


def opened(run, **moved):
    return open_review(ReviewSettings.checked(run=run, **moved), writable=True)


@contextmanager
def served(run, **moved):
    """The app's link, from a server in this process."""
    with ReviewServer(opened(run, **moved), 0, record) as server:
        (thread := threading.Thread(target=server.run)).start()
        try:
            yield server.link
        finally:
            server.stop()
            thread.join()


def take_turing_test(review, rater, hits):
    """Picks so many of the synthetic images, and real ones for the rest."""
    review.turing.decide(0, rater, "start")
    images = review.turing.sittings()[rater].images
    made, real = ([n for n, (synthetic, _) in enumerate(images) if synthetic == kind] for kind in (True, False))
    for place in made[:hits] + real[hits:]:
        review.turing.decide(place, rater, "pick")
    review.turing.decide(0, rater, "hand in")
