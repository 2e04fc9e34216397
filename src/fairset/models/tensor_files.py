"""Safetensors files, on a local disk or at a URI."""

from pathlib import Path

import safetensors.torch
from torch import Tensor

from fairset.data import storage


def read_tensors(file: Path) -> dict[str, Tensor]:
    """A local file is mapped, so processes that read the same one share its memory."""
    if storage.is_remote(file):
        return safetensors.torch.load(file.read_bytes())
    return safetensors.torch.load_file(file)


def write_tensors(file: Path, tensors: dict[str, Tensor]) -> None:
    storage.write_whole(file, safetensors.torch.save({name: values.contiguous() for name, values in tensors.items()}))
