"""The limits of `--fail-on`, by which a pipeline refuses a delivery. They apply to the labels as given."""

import re
from collections.abc import Callable
from typing import Any

FIGURES: dict[str, Callable[[dict[str, Any]], float]] = {
    "accuracy": lambda summary: summary["before"]["semantic_accuracy"]["value"],
    "error-rate": lambda summary: 1 - summary["before"]["semantic_accuracy"]["value"],
    "mislabel-rate": lambda summary: summary["before"]["mislabel_rate"]["value"],
    "missing-label-rate": lambda summary: summary["before"]["missing_label_rate"]["value"],
    "findings": lambda summary: len(summary["findings"]),
    "not-fixed": lambda summary: summary["comparison"]["not_fixed"],
    "newly-broken": lambda summary: summary["comparison"]["newly_broken"],
}
COMPARED = ("not-fixed", "newly-broken")
COUNTS = ("findings", *COMPARED)


def _sign(figure: str) -> str:
    return "<" if figure == "accuracy" else ">"


def _parse(limit: str) -> tuple[str, float]:
    """`=` may stand for the sign, which a shell would take for a redirection."""
    text = limit.lower().replace(" ", "").replace("_", "-").removeprefix("semantic-")
    match = re.fullmatch(r"([a-z-]+)([<>=])(\d*\.?\d+)(%?)", text)
    if not match or match[1] not in FIGURES:
        raise ValueError(f"write a limit like 'accuracy<0.95' or 'error-rate>5%', for one of: {', '.join(FIGURES)}")
    figure, sign, bound = match[1], match[2], float(match[3]) / (100 if match[4] else 1)
    if sign not in ("=", _sign(figure)):
        raise ValueError(f"{limit} would refuse the better deliveries; write {figure}{_sign(figure)}{bound:g}")
    if match[4] and figure in COUNTS:
        raise ValueError(f"{figure} is a count, so {limit} takes no %")
    if bound > 1 and figure not in COUNTS:
        raise ValueError(f"{limit} is above 1; for a percentage, add %")
    return figure, bound


def checked(limit: str) -> str:
    _parse(limit)
    return limit


def need_comparison(limits: list[str]) -> bool:
    return any(_parse(limit)[0] in COMPARED for limit in limits)


def passed(limits: list[str], summary: dict[str, Any]) -> list[str]:
    """A sentence for each limit that the run is beyond."""
    breaches = []
    for figure, bound in map(_parse, limits):
        value, side = FIGURES[figure](summary), "below" if _sign(figure) == "<" else "above"
        if value < bound if side == "below" else value > bound:
            form = ",.0f" if figure in COUNTS else ".2%"
            breaches.append(f"{figure} is {value:{form}}, {side} the limit of {bound:{form}}.")
    return breaches
