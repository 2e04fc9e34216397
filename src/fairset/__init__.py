"""Fairset makes image data sets fit to train and test on."""

import os

from fairset.api import clean, convert, dedup, evaluate, export, inspect, open_index, synth, validate
from fairset.errors import InputError

# ONNX Runtime would report to its maker. It reads this when it is first imported, by whichever library.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "clean",
    "convert",
    "dedup",
    "evaluate",
    "export",
    "inspect",
    "open_index",
    "synth",
    "validate",
]
