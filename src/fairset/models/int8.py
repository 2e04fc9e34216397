"""A program that takes ResNet-18's folder, and prints the default embedder's network as int8 ONNX."""

import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import cv2
import numpy as np
import torch
from onnxruntime import quantization  # type: ignore[import-untyped]

from fairset.models.embedder import DEFAULT_SIDE
from fairset.models.torch_embedders import TurnedResNet

CALIBRATION_PICTURES = 128


def _blocks(rng: np.random.Generator) -> np.ndarray:
    """Blocks of random size, colour and contrast. They span the range of activations as well as photos do."""
    grids = (rng.normal(size=(n, n, 1)) + 0.3 * rng.normal(size=(n, n, 3)) for n in rng.integers(2, 24, 2))
    pattern = sum(cv2.resize(grid, (DEFAULT_SIDE,) * 2, interpolation=cv2.INTER_NEAREST) for grid in grids)
    return (rng.normal(128, 30, 3) + rng.uniform(10, 120) * pattern).clip(0, 255).astype(np.uint8)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, views: np.ndarray) -> None:
        self.batches = iter(np.split(views, 8))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"views": views} for views in self.batches), None)


def as_int8(network: TurnedResNet) -> bytes:
    rng = np.random.default_rng(0)
    views = np.stack([_blocks(rng) for _ in range(CALIBRATION_PICTURES)])
    with tempfile.TemporaryDirectory() as folder:
        exact, small = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        torch.onnx.export(network.eval(), (torch.tensor(views[:2]),), exact, dynamic_shapes=({0: "pictures"},))
        quantization.quantize_static(
            exact,
            small,
            _Calibration(views),
            op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # With all eight bits, sums overflow on a CPU without VNNI.
        )
        return small.read_bytes()


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        content = as_int8(TurnedResNet(sys.argv[1]))
    sys.stdout.buffer.write(content)
