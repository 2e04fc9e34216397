import sqlite3

import numpy as np
import pytest
from helpers import encoded, photo

import fairset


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
