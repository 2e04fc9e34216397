"""`fairset run` and `fairset submit`."""

from datetime import datetime
from typing import Annotated

import typer

from fairset.commands.app import COMMANDS, app
from fairset.commands.terminal import say, table
from fairset.data.storage import location
from fairset.errors import InputError
from fairset.jobs.settings.common import Settings

JOB_FILE = "A job file, such as jobs/clean.yaml."
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="SETTING=VALUE", help="Overrides the file. Repeatable.")
]
INTERRUPTED = 130
INTERACTIVE = ("review", "serve")


def _read(file: str, overrides: list[str] | None) -> tuple[str, Settings]:
    from fairset.jobs.job_file import read_job

    batch = {name: settings for name, (settings, _) in COMMANDS.items() if name not in INTERACTIVE}
    return read_job(location(file), overrides or [], batch)


@app.command()
def run(file: Annotated[str, typer.Argument(help=JOB_FILE)], overrides: Overrides = None) -> None:
    """Run a job file here, or within a Ray job."""
    name, settings = _read(file, overrides)
    COMMANDS[name][1](**dict(settings))


@app.command()
def submit(
    address: Annotated[str, typer.Option(envvar="RAY_API_SERVER_ADDRESS", help="The cluster's dashboard.")],
    file: Annotated[str | None, typer.Argument(help=JOB_FILE)] = None,
    overrides: Overrides = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id, and don't wait for it.")] = False,
    show_jobs: Annotated[bool, typer.Option("--list", help="List the cluster's Fairset jobs.")] = False,
    follow: Annotated[str | None, typer.Option(metavar="ID", help="Follow a job's log to its end.")] = None,
    stop: Annotated[str | None, typer.Option(metavar="ID", help="Stop a job. Submitted again, it resumes.")] = None,
) -> None:
    """Send a job file to a Ray cluster, follow its log, and exit with its status."""
    if sum(map(bool, (file, show_jobs, follow, stop))) != 1:
        raise InputError("Give a job file, or one of --list, --follow and --stop.")
    job = _read(file, overrides) if file else None
    from fairset.jobs.job_file import job_text
    from fairset.jobs.submission import MARK, JobServer

    server = JobServer(address)
    if show_jobs:
        rows = []
        for found in server.jobs():
            started = f"{datetime.fromtimestamp((found.start_time or 0) / 1000):%Y-%m-%d %H:%M}"
            rows.append([found.submission_id, (found.metadata or {})[MARK], found.status.value, started])
        table(["Job", "Command", "Status", "Started"], rows)
    elif stop:
        say(f"{stop} is {server.stop(stop).value}.")
    else:
        id = server.submit(job[0], job_text(*job)) if job else str(follow)
        say(id if detach else f"Following {id}.")
        try:
            raise typer.Exit(0 if detach else server.follow(id))
        except KeyboardInterrupt:
            if job:
                say(f"Interrupted. {id} is {server.stop(id).value}, and resumes if it is submitted again.")
            raise typer.Exit(INTERRUPTED) from None
