"""What the raters have answered in one queue, and what that settles."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa

from fairset.review.store import UNDO, Decision, Decisions


class Answers:
    """Follows the store. Items are known by their positions in `keys`, and `vote` says which answers are alike."""

    def __init__(self, flow: str, keys: pa.ChunkedArray, vote: Callable[[int, Decision], str]) -> None:
        self._flow, self._keys, self._vote = flow, keys, vote
        self._seen = 0
        self._history: dict[int, dict[str, Decision]] = defaultdict(dict)
        self._undone: set[str] = set()
        self._by_rater: dict[str, np.ndarray] = {}
        self._in_order: dict[str, list[Decision]] = defaultdict(list)  # For each rater.
        self.latest: dict[int, dict[str, Decision]] = {}  # For each item and rater.
        self.settled: dict[int, Decision] = {}  # The latest decision on the side that has most votes.
        self.by_anyone, self.disputed = np.zeros((2, len(keys)), bool)
        self._settled_as: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(keys), bool))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {key: position for position, key in enumerate(self._keys.to_pylist())}

    def by(self, rater: str) -> np.ndarray:
        """Which items the rater has answered."""
        if rater not in self._by_rater:
            self._by_rater[rater] = np.zeros(len(self._keys), bool)
        return self._by_rater[rater]

    def settled_as(self, *answers: str) -> np.ndarray:
        return np.any([self._settled_as[answer] for answer in answers], 0)

    def follow(self, store: Decisions) -> None:
        changed, version = set(), store.version
        for decision in store.between(self._flow, self._seen, version):
            if (position := self._positions.get(decision.item)) is None:
                continue
            if decision.answer == UNDO:
                self._undone.add(decision.details)
            else:
                self._history[position][decision.id] = decision
                self._in_order[decision.rater].append(decision)
            self.by(decision.rater)[position] = False
            changed.add(position)
        for position in changed:
            self._settle(position)
        self._seen = version

    def _standing(self, position: int) -> list[Decision]:
        return [decision for id, decision in self._history[position].items() if id not in self._undone]

    def _settle(self, position: int) -> None:
        latest = {decision.rater: decision for decision in self._standing(position)}
        for rater in latest:
            self.by(rater)[position] = True
        self.by_anyone[position], self.disputed[position] = bool(latest), False
        self.latest[position] = latest
        if before := self.settled.pop(position, None):
            self._settled_as[before.answer][position] = False
        if len(latest) == 1:
            (self.settled[position],) = latest.values()
        elif latest:
            votes = self.votes(position)
            (winner, most), *others = Counter(votes.values()).most_common()
            self.disputed[position] = bool(others)
            if not others or others[0][1] < most:
                winners = (latest[rater] for rater, vote in votes.items() if vote == winner)
                self.settled[position] = max(winners, key=lambda decision: decision.time)
        else:
            del self.latest[position]
        if position in self.settled:
            self._settled_as[self.settled[position].answer][position] = True

    def votes(self, position: int) -> dict[str, str]:
        return {rater: self._vote(position, decision) for rater, decision in self.latest[position].items()}

    def last_of(self, rater: str) -> tuple[int, Decision] | None:
        """The rater's latest decision that has not been undone."""
        last = next((decision for decision in reversed(self._in_order[rater]) if decision.id not in self._undone), None)
        return last and (self._positions[last.item], last)

    def raters(self) -> Counter[str]:
        """How many items each has answered."""
        return +Counter({rater: int(answered.sum()) for rater, answered in self._by_rater.items()})

    def shared(self) -> list[int]:
        """The items that several raters have answered."""
        return np.flatnonzero(np.sum(list(self._by_rater.values()), 0) > 1).tolist()
