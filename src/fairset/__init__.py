"""Fairset makes image data sets fit to train and test on."""

from fairset.api import clean, convert, dedup, evaluate, export, inspect, open_index, synth, validate
from fairset.errors import InputError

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
