"""The outcome of one check on a set of synthetic images."""

from dataclasses import dataclass, field
from typing import Any, Literal

IDENTITY = "Identity"


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["passed", "failed", "reported", "not measured"]
    result: str
    rule: str = ""
    figures: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def judged(cls, name: str, passed: bool, result: str, rule: str, **figures: Any) -> "Check":
        return cls(name, "passed" if passed else "failed", result, rule, figures)

    @classmethod
    def not_measured(cls, name: str, reason: str) -> "Check":
        return cls(name, "not measured", reason)


def release_state(checks: list[Check], no_one_to_protect: bool) -> Literal["withheld", "waiting", "written"]:
    if any(check.status == "failed" for check in checks):
        return "withheld"
    faces_compared = any(check.name == IDENTITY and check.status == "passed" for check in checks)
    return "written" if faces_compared or no_one_to_protect else "waiting"
