"""Sends a job, with this copy of Fairset, to a cluster's job server, and follows it."""

import asyncio
import logging
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

import fairset
from fairset.errors import InputError

MARK = "fairset_command"


class JobServer:
    def __init__(self, address: str) -> None:
        for module in (
            "dashboard.modules.job.sdk",
            "dashboard.modules.dashboard_sdk",
            "_private.runtime_env.packaging",
        ):
            logging.getLogger(f"ray.{module}").setLevel(logging.ERROR)
        self.address = address if "://" in address else f"http://{address}"
        if not self.address.startswith(("http://", "https://")):
            raise InputError(f"{address} is no job server. Give the dashboard's address, such as http://head:8265.")
        with self._plain_errors():
            self.client = JobSubmissionClient(self.address)

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError:
            raise InputError(f"{self.address} did not accept the token. Put the cluster's in RAY_AUTH_TOKEN.") from None
        except ConnectionError:
            raise InputError(f"No Ray job server answers at {self.address}. Give the dashboard's address.") from None

    def submit(self, command: str, job: str) -> str:
        """The settings travel as a file, so that none of them passes through a shell."""
        with tempfile.TemporaryDirectory(prefix="fairset-") as folder, self._plain_errors():
            Path(folder, "job.yaml").write_text(job, encoding="utf-8")
            code = {"working_dir": folder, "py_modules": [fairset], "excludes": ["__pycache__"]}
            return self.client.submit_job(
                entrypoint="python -m fairset run job.yaml", runtime_env=code, metadata={MARK: command}
            )

    def jobs(self) -> list[JobDetails]:
        with self._plain_errors():
            ours = [job for job in self.client.list_jobs() if MARK in (job.metadata or {})]
        return sorted(ours, key=lambda job: job.start_time or 0)

    def _require(self, id: str) -> None:
        if id not in {job.submission_id for job in self.jobs()}:
            raise InputError(f"{self.address} has no Fairset job {id}. --list shows those that it has.")

    def _ended(self, id: str) -> JobDetails:
        while not (job := self.client.get_job_info(id)).status.is_terminal():
            time.sleep(0.5)
        return job

    def stop(self, id: str) -> JobStatus:
        self._require(id)
        self.client.stop_job(id)
        return self._ended(id).status

    def follow(self, id: str) -> int:
        """Prints the log until the job ends, and returns its exit status."""

        async def print_log() -> None:
            async for text in self.client.tail_job_logs(id):
                print(text, end="", flush=True)

        self._require(id)
        try:
            asyncio.run(print_log())
        except (aiohttp.ClientError, RuntimeError):
            print("The log broke off. Waiting for the job to end.", file=sys.stderr)
        if (job := self._ended(id)).status == JobStatus.SUCCEEDED:
            return 0
        if (job.driver_exit_code or 0) <= 0:  # It never started, or was stopped or killed.
            cause = (job.message or "").partition("\n")[0]
            print(f"The job is {job.status.value}. {cause}", file=sys.stderr)
        return max(job.driver_exit_code or 1, 1)
