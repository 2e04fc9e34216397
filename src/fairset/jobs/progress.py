"""Shows each stage's progress and time left: as bars on a terminal, and as a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Advance = Callable[[int], None]
LOG_EVERY_SECONDS = 15


class Reporter:
    def __init__(self, quiet: bool) -> None:
        self.console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)
        self.seconds: dict[str, float] = {}

    def say(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    @contextmanager
    def stage(self, name: str, total: int) -> Iterator[Advance]:
        columns = TextColumn("{task.description:<34}"), BarColumn(), MofNCompleteColumn()
        remaining = TimeRemainingColumn(elapsed_when_finished=True)
        bars = Progress(*columns, remaining, console=self.console, disable=not self.console.is_terminal)
        task, started = bars.add_task(name, total=total), time.monotonic()
        logged = started

        def advance(count: int) -> None:
            nonlocal logged
            bars.advance(task, count)
            state = bars.tasks[0]
            if bars.disable and state.time_remaining and time.monotonic() - logged > LOG_EVERY_SECONDS:
                logged = time.monotonic()
                self.console.print(
                    f"{name}: {state.completed:.0f}/{total}, {timedelta(seconds=state.time_remaining)} left"
                )

        if bars.disable:
            self.console.print(f"{name}: 0/{total}")
            yield advance
        else:
            with bars:
                yield advance
        self.seconds[name] = round(self.seconds.get(name, 0) + time.monotonic() - started, 1)
