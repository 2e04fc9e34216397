"""The default embedder: int8 on a CPU, and torch on a GPU."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import photo

from fairset.models import embedder
from fairset.models.torch_embedders import load_torch_embedder

PICTURES = [np.asarray(photo(seed, (160, 120))) for seed in range(20)]


@pytest.fixture
def embed(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    embedder._default_session.cache_clear()
    return embedder.load_embedder("default")


def test_int8_finds_each_picture_among_torchs_vectors(embed):
    cosines = embed(PICTURES) @ load_torch_embedder("default").embed(PICTURES).T
    assert cosines.diagonal().min() > 0.98
    assert cosines.argmax(1).tolist() == list(range(len(PICTURES)))


def test_a_vector_does_not_depend_on_its_batch(embed):
    np.testing.assert_allclose(embed(PICTURES)[17], embed(PICTURES[17:18])[0], atol=1e-6)


def test_a_damaged_network_is_converted_again_and_gives_the_same_vectors(embed, tmp_path, monkeypatch):
    expected = embed(PICTURES)
    (file := tmp_path / "fairset" / f"{embedder.DEFAULT_ENCODER}.onnx").parent.mkdir(parents=True)
    file.write_bytes(b"junk")
    monkeypatch.setattr(embedder, "HF_ASSETS_CACHE", tmp_path)
    embedder._default_session.cache_clear()
    assert (embed(PICTURES) * expected).sum(1).min() > 0.995
    assert file.stat().st_size > 10**6


def test_a_small_job_loads_no_torch_and_the_runtime_reports_to_no_one(scenes, tmp_path):
    program = (
        "import os, sys, fairset; assert 'onnxruntime' not in sys.modules; print(os.environ['ORT_DISABLE_TELEMETRY']);"
        "fairset.dedup(sys.argv[1], out=sys.argv[2], quiet=True, cache_gb=0); print('torch' in sys.modules)"
    )
    plain = {k: v for k, v in os.environ.items() if k not in ("ORT_DISABLE_TELEMETRY", "CUDA_VISIBLE_DEVICES")}
    said = subprocess.check_output([sys.executable, "-c", program, scenes, tmp_path], env=plain, text=True)
    assert said.split() == ["1", "False"]
