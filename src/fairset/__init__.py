"""Fairset makes image data sets fit to train and test on."""

from fairset.api import clean, convert, inspect
from fairset.errors import InputError

__all__ = ["InputError", "clean", "convert", "inspect"]
