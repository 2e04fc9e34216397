import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import contents, encoded, photo
from PIL import Image

import fairset
from fairset.duplicates.index import DuplicateIndex, Offer
from fairset.duplicates.store import Glimpse


def found(index, seed):
    return [match.id for match in index.query(encoded(photo(seed), quality=50))]


def test_it_starts_empty_and_every_opener_sees_each_change(tmp_path):
    with fairset.open_index(tmp_path) as first, fairset.open_index(tmp_path) as second:
        assert found(first, 0) == []
        for seed in range(8):
            first.add(f"'사진' {seed}", encoded(photo(seed)))
            assert found(first, seed) == found(second, seed) == [f"'사진' {seed}"]
        second.add("'사진' 0", encoded(photo(20)))
        assert (found(first, 0), found(first, 20), len(first)) == ([], ["'사진' 0"], 8)
        assert (second.remove("'사진' 3"), second.remove("'사진' 3"), found(first, 3)) == (True, False, [])


def test_a_removal_leaves_no_byte_behind(tmp_path):
    with fairset.open_index(tmp_path) as index:
        index.add("private-name", encoded(photo(0)), "private-tag")
        index.add("other", encoded(photo(1)))
        vector, thumbnail = (
            sqlite3.connect(tmp_path / "index.sqlite").execute("SELECT vector, thumbnail FROM images").fetchall()[0]
        )
        index.remove("private-name")
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert not any(part in stored for part in (b"private", vector[100:140], thumbnail[2000:2040], thumbnail[-40:]))
        assert found(index, 1) == ["other"]


def test_another_encoder_is_refused(tmp_path):
    with fairset.open_index(tmp_path) as index, pytest.raises(fairset.InputError, match="can't join"):
        index.add_embedded([("a", None, (8, 8), b"", np.ones(384))], "facebook/dinov2-small")
    with pytest.raises(fairset.InputError, match="can't join"):
        fairset.open_index(tmp_path, "timm/resnet18.a1_in1k")


@pytest.mark.parametrize("encoder", ["timm/resnet18.a1_in1k", "facebook/dinov2-small"])
def test_timm_and_transformers_models_can_be_the_encoder(tmp_path, encoder):
    with fairset.open_index(tmp_path, encoder) as index:
        for seed in range(12):
            index.add(str(seed), encoded(photo(seed)))
    with fairset.open_index(tmp_path) as index:
        assert (index.encoder, found(index, 5)) == (encoder, ["5"])


def test_a_broken_image_is_refused(tmp_path):
    with fairset.open_index(tmp_path) as index, pytest.raises(fairset.InputError, match="can't be read"):
        index.add("a", b"junk")


def test_of_writers_that_race_with_copies_of_one_picture_just_one_adds_it(tmp_path):
    writers, pictures = 4, 5
    ready = threading.Barrier(writers)
    with fairset.open_index(tmp_path / "other") as other:
        copies = [
            other.probes([Glimpse.of(encoded(photo(n), quality=60 + writer)) for n in range(pictures)])
            for writer in range(writers)
        ]

    def write(writer):
        with fairset.open_index(tmp_path) as index:
            statuses = []
            for n, probe in enumerate(copies[writer]):
                ready.wait(30)
                statuses.append(index.admit([Offer(probe, f"{writer}/{n}")])[0].status)
            return statuses

    with ThreadPoolExecutor(writers) as pool:
        by_picture = zip(*pool.map(write, range(writers)), strict=True)
    assert [sorted(statuses) for statuses in by_picture] == [["added"] + ["duplicate"] * (writers - 1)] * pictures


def test_only_a_retry_is_told_again_that_it_added_the_image(tmp_path):
    image = encoded(photo(0))
    with fairset.open_index(tmp_path) as index:
        first = index.add_if_new("a", image, retry_key="mine")
        assert (first.status, first.matches) == ("added", [])
        assert index.add_if_new("a", image, retry_key="mine") == first
        for key in ("theirs", None):
            again = index.add_if_new("a", image, retry_key=key)
            assert (again.status, again.matches[0].id, again.matches[0].grade) == ("duplicate", "a", "exact")
        assert index.add_if_new("a", encoded(photo(1)), retry_key="mine").status == "id taken"
        assert (len(index), found(index, 0), found(index, 1)) == (1, ["a"], [])


def test_the_same_file_is_a_duplicate_even_with_nothing_to_align(tmp_path):
    slope = encoded(Image.linear_gradient("L"), "PNG")
    with fairset.open_index(tmp_path) as index:
        assert [index.add_if_new(id, slope).status for id in "ab"] == ["added", "duplicate"]


def test_a_batch_that_fails_adds_nothing(tmp_path):
    with fairset.open_index(tmp_path) as index:
        probes = index.probes([Glimpse.of(encoded(photo(seed))) for seed in range(3)])
        with pytest.raises(sqlite3.IntegrityError):
            index.admit([Offer(probes[0], "a"), Offer(probes[1], None)])
        index.admit([Offer(probes[2], "c")])
        assert (len(index), found(index, 0), found(index, 2)) == (1, [], ["c"])


def test_every_copy_among_the_neighbours_is_listed_in_a_large_index(tmp_path, monkeypatch):
    monkeypatch.setattr("fairset.duplicates.index.ALLOWANCE", 0)
    with fairset.open_index(tmp_path) as index:
        for n in range(12):
            index.add(f"other {n}", encoded(photo(n + 1)))
        for n in range(6):
            index.add(f"copy {n}", encoded(photo(0), quality=70 + n))
        assert sorted(found(index, 0)) == [f"copy {n}" for n in range(6)]


def test_opened_to_read_it_changes_and_makes_nothing(tmp_path):
    with fairset.open_index(tmp_path / "a?b") as index:
        index.add("a", encoded(photo(0)))
    before = contents(tmp_path)
    with DuplicateIndex(tmp_path / "a?b", read_only=True) as index:
        assert found(index, 0) == ["a"]
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            index.remove("a")
    with pytest.raises(fairset.InputError, match="can't be opened"):
        DuplicateIndex(tmp_path / "missing", read_only=True)
    assert contents(tmp_path) == before and not (tmp_path / "missing").exists()
