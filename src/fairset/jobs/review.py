"""`fairset review`: opens a finished run for people's decisions. It needs neither Ray nor torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairset.errors import InputError
from fairset.jobs.locks import locked
from fairset.jobs.run_folder import finished_run
from fairset.jobs.settings.review import ExportSettings, MovedInputs, ReviewSettings
from fairset.review.run import Run, option
from fairset.review.session import Results, Review
from fairset.review.store import Decisions
from fairset.web.pages import write_decisions


def open_review(settings: ReviewSettings | ExportSettings, writable: bool) -> Review:
    moved = {name: place for name in MovedInputs.model_fields if (place := getattr(settings, name))}
    for name, place in moved.items():
        if not place.exists():
            raise InputError(f"{option(name)}: {place} does not exist. Check the path.")
    return Review(Run(finished_run(settings.run).path, moved), writable)


def record(review: Review) -> Results:
    """Puts the results in the run's folder and its report, and takes away a release that they overrule."""
    with review.lock:  # No rater waits for the writing, which at a URI is slow.
        results, allowed = review.results(), review.release.allowed() if review.release else set()
    if review.release:
        review.release.withdraw(allowed)
    review.save(results)
    write_decisions(review.run.path, list(results.values()))
    return results


def is_reviewed(run: Path) -> bool:
    return Decisions(run).version > 0


def after_review(run: Path, summary: dict[str, Any]) -> dict[str, Any]:
    """A finished run's summary with people's verdicts in place of its own. The caller holds the run's lock."""
    if not is_reviewed(run):
        return summary
    results = record(review := Review(Run(run)))
    if review.release:
        if not review.release.is_current():
            review.release.update()
        state = review.release.verdict().figures["state"]
        summary = summary | {"release": state, "passed": state != "withheld"}
    return summary | {"review": results}


def review(settings: ReviewSettings, announce: Callable[[str], None], say: Callable[[str], None]) -> Results:
    """Serves the app until it is interrupted, and returns the results. `announce` gets the link."""
    from fairset.web.review_server import ReviewServer

    with ReviewServer(open_review(settings, writable=True), settings.port, record) as server:
        if server.notice:
            say(server.notice)
        announce(server.link)
        server.run()
    # Anew, because the run may have been restated meanwhile.
    if not (ended := open_review(settings, writable=False)).store.version:
        return {}
    results = record(ended)
    if ended.release and not ended.release.is_current():
        say(f"Writing {ended.release.folder}. If that is cut short, `fairset export` writes the same images.")
        try:
            with locked(ended.run.path):
                ended.release.update()
        except InputError as error:
            say(str(error))
    return results
