"""Small and repeated dedup runs, which need no Ray."""

import json

import pytest
import ray
from helpers import encoded, photo, rows

import fairset
from fairset.duplicates import store
from fairset.duplicates.store import Glimpse


@pytest.fixture
def photos(write):
    files = {f"{seed}.jpg": encoded(photo(seed)) for seed in range(20)}
    return write(files | {"copy.jpg": encoded(photo(3), quality=30), "broken.jpg": b"junk"})


@pytest.fixture
def work_done(monkeypatch):
    """The images that were decoded and the pairs that were compared, since the lists were cleared."""
    decoded, compared, of, on_pixels = [], [], Glimpse.of, store.on_pixels
    monkeypatch.setattr(Glimpse, "of", lambda content: decoded.append(content) or of(content))
    monkeypatch.setattr(store, "on_pixels", lambda a, b: compared.append((a, b)) or on_pixels(a, b))
    monkeypatch.setattr(ray, "init", None)
    return decoded, compared


def flagged(run):
    return [(pair["image"], pair["match"], pair["similarity"]) for pair in rows(run, "pairs") if pair["flagged"]]


def test_a_grown_set_costs_only_its_new_images_and_gives_a_cold_runs_result(photos, tmp_path, work_done):
    options = {"cache_dir": tmp_path / "cache", "quiet": True}
    fairset.dedup(photos, out=tmp_path / "first", **options)
    pairs_at_first = len(work_done[1])
    (photos / "5.jpg").write_bytes(changed := encoded(photo(7), quality=30))
    (photos / "10 again.jpg").write_bytes(added := encoded(photo(10), quality=30))
    (photos / "4.jpg").rename(photos / "renamed.jpg")
    for done in work_done:
        done.clear()
    fairset.dedup(photos, out=tmp_path / "warm", **options)
    assert set(work_done[0]) == {changed, added, b"junk"} and len(work_done[1]) < pairs_at_first / 2
    fairset.dedup(photos, out=tmp_path / "cold", cache_gb=0, quiet=True)
    assert len(flagged(tmp_path / "warm")) == 3 and flagged(tmp_path / "warm") == flagged(tmp_path / "cold")
    assert rows(tmp_path / "warm", "images") == rows(tmp_path / "cold", "images")
    assert len(list((tmp_path / "cache/duplicates").iterdir())) == 1


@pytest.mark.parametrize("damaged", ["*.npy", "*.thumbnails"])
def test_a_damaged_cache_only_costs_time(photos, tmp_path, damaged):
    options = {"cache_dir": tmp_path / "cache", "quiet": True}
    fairset.dedup(photos, out=tmp_path / "first", **options)
    for file in tmp_path.glob(f"cache/duplicates/*/{damaged}"):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    fairset.dedup(photos, out=tmp_path / "second", **options)
    assert flagged(tmp_path / "second") == flagged(tmp_path / "first") != []


def test_the_cache_keeps_to_its_cap(photos, tmp_path):
    fairset.dedup(photos, out=tmp_path / "run", cache_dir=tmp_path / "cache", cache_gb=1e-5, quiet=True)
    assert json.loads((tmp_path / "run/summary.json").read_bytes())["duplicates"] == 1
    assert not list(tmp_path.glob("cache/*/*")) and not (tmp_path / "run/work").exists()
