"""Describes a picture by one vector, for finding its copies. On a CPU the default spares the import of torch."""

import functools
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub.constants import HF_ASSETS_CACHE

from fairset.data import storage
from fairset.models.weights import RESNET, weights_folder

# Change the version whenever the default's vectors change.
DEFAULT_ENCODER = "default/1"
DEFAULT_SIDE = 48
# Batches this small stay in the CPU's cache.
CPU_BATCH = 16

# From RGB thumbnails to unit vectors.
Embed = Callable[[Sequence[np.ndarray]], np.ndarray]
_converting = threading.Lock()


def squares(pictures: Sequence[np.ndarray], side: int) -> np.ndarray:
    """Stretched rather than cropped, so that nothing at the edges is lost."""
    return np.stack([
        cv2.resize(p, (side, side), interpolation=cv2.INTER_AREA if len(p) > side else cv2.INTER_CUBIC)
        for p in pictures
    ])  # fmt: skip


def _converted() -> bytes:
    """In a process of its own, for torch's exporter is noisy, not thread-safe, and would stay in memory."""
    line = [sys.executable, "-m", "fairset.models.int8", weights_folder(RESNET)]
    plain = {"FAIRSET_PRECISION": "fp32", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(line, capture_output=True, env=os.environ | plain)  # type: ignore[arg-type]
    if result.returncode:
        raise RuntimeError(f"{RESNET} could not be converted to int8:\n{result.stderr.decode(errors='replace')}")
    return result.stdout


@functools.cache
def _default_session() -> onnxruntime.InferenceSession:
    file = Path(HF_ASSETS_CACHE, "fairset", f"{DEFAULT_ENCODER}.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or 1)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with suppress(Exception):  # Missing or damaged. The runtime's errors have no base class of their own.
        return onnxruntime.InferenceSession(file.read_bytes(), options, ["CPUExecutionProvider"])
    network = _converted()
    with suppress(OSError):  # A full or read-only cache costs time, not the run.
        storage.write_whole(file, network)
    return onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])


def _embed_in_int8(pictures: Sequence[np.ndarray]) -> np.ndarray:
    with _converting:
        session = _default_session()
    batches = np.split(squares(pictures, DEFAULT_SIDE), range(CPU_BATCH, len(pictures), CPU_BATCH))
    return np.concatenate([session.run(None, {"views": views})[0] for views in batches])


def load_embedder(name: str) -> Embed:
    """`default`, a trained CNN's file, or a timm or transformers model on the hub or in a folder."""
    if name == "default" and not os.environ.get("CUDA_VISIBLE_DEVICES"):  # Ray sets it for a worker with a GPU.
        return _embed_in_int8
    from fairset.models.torch_embedders import load_torch_embedder

    return load_torch_embedder(name).embed
