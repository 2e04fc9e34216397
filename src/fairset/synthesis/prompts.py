"""Prompt templates: `a worker in {rain|fog}` stands for two prompts."""

import math
import re
from itertools import product

from fairset.errors import InputError

MAX_VARIANTS = 10_000


def require_few(variants: int, template: str) -> None:
    if variants > MAX_VARIANTS:
        raise InputError(f"{template!r} has more than {MAX_VARIANTS:,} variants. Use shorter lists.")


def expand(template: str) -> list[str]:
    pieces = re.split(r"\{([^{}]*)\}", template)
    if any("{" in piece or "}" in piece for piece in pieces):
        raise InputError(f"The braces in {template!r} don't pair up. Write a list as {{rain|fog}}.")
    choices = [[word.strip() for word in piece.split("|")] if n % 2 else [piece] for n, piece in enumerate(pieces)]
    require_few(math.prod(map(len, choices)), template)
    return ["".join(words) for words in product(*choices)]


def classes_named(prompt: str, classes: list[str]) -> set[int]:
    """The classes that a prompt asks for, in the singular or plural. `no helmet` asks for none."""

    def is_named(name: str) -> bool:
        denied = r"(?<!\bno )(?<!without )(?<!without a )"
        return bool(re.search(rf"{denied}\b{re.escape(re.sub('s$', '', name))}(s|es|ses)?\b", prompt, re.I))

    return {label for label, name in enumerate(classes) if is_named(name)}
