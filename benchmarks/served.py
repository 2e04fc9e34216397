"""`fairset serve` as a process of its own, on free ports. The tests use it too."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from local_cluster import free_port

import fairset
from fairset.client import Box, Label, LabelledImage
from fairset.data.schema import EDGES, Dataset


def wait_for(condition: Callable[[], object], seconds: float = 180, every: float = 0.25):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {seconds} s.")
        time.sleep(every)
    return found


def labelled_images(dataset: Dataset) -> list[LabelledImage]:
    def label(given: dict) -> Label:
        box = Box(**{edge: given[edge] for edge in EDGES})
        return Label(name=dataset.classes[given["label"]], box=box, ignore=given["ignore"])

    return [
        LabelledImage(id=row["image"], content=Path(row["path"]).read_bytes(), labels=map(label, row["labels"]))
        for row in dataset.table.to_pylist()
    ]


def tiny_synth_run(originals: Path, out: Path) -> Path:
    """Its generator has random weights, so it draws noise."""
    from tiny_models import tiny_pipeline

    tiny_pipeline().save_pretrained(model := out.with_name("tiny-model"))
    off = dict.fromkeys(("fid_weights", "face_detector", "lpips_weights"), "off")
    tiny = {"model": str(model), "prompt": "a yard", "count": 2, "steps": 2, "lora_steps": 1}
    fairset.synth(originals, out=out, no_one_to_protect=True, quiet=True, **off | tiny)
    return out


@contextmanager
def keep_calling(call: Callable[[int], object], clients: int = 1, pause: float = 0) -> Iterator[list]:
    """Each client calls with the next number as soon as it has its answer. Yields the answers as they come."""
    answers, numbers, stop = [], itertools.count(), threading.Event()

    def client() -> None:
        while not stop.wait(pause):
            answers.append(call(next(numbers)))

    with ThreadPoolExecutor(clients) as threads:
        running = [threads.submit(client) for _ in range(clients)]
        try:
            yield answers
        finally:
            stop.set()
            for finished in running:
                finished.result()


def replicas_under(parent: psutil.Process, deployment: str) -> list[psutil.Process]:
    found = []
    for child in parent.children(recursive=True):
        with suppress(psutil.Error):
            if f"ServeReplica:fairset:{deployment}" in " ".join(child.cmdline()):
                found.append(child)
    return found


@dataclass(frozen=True)
class Service:
    process: psutil.Popen
    port: int
    http_port: int
    log: Path

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def wait_until_it_says(self, text: str) -> None:
        wait_for(lambda: text in self.log.read_text() or self.process.poll() is not None)
        if text not in self.log.read_text():
            raise RuntimeError(self.log.read_text())

    def replicas(self, deployment: str) -> list[psutil.Process]:
        return replicas_under(self.process, deployment)

    def kill(self) -> None:
        """The command and every process under it, with no time to tidy up."""
        with suppress(psutil.NoSuchProcess):
            for process in [self.process, *self.process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()


@contextmanager
def served(log: Path, *arguments: object, program: tuple = ("-m", "fairset", "serve")) -> Iterator[Service]:
    port, http_port = free_port(), free_port()
    line = [sys.executable, *program, *map(str, [*arguments, "--port", port, "--http-port", http_port])]
    with log.open("w") as output:
        process = psutil.Popen(line, stdout=output, stderr=output, env=os.environ | {"PYTHONUNBUFFERED": "1"})
    service = Service(process, port, http_port, log)
    try:
        service.wait_until_it_says("Serving")
        yield service
    finally:
        if process.poll() is None:
            process.send_signal(signal.SIGTERM)
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(60)
        if process.poll() is None:
            service.kill()
