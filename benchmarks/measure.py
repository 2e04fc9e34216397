"""What the benchmarks share: their options, the scoring tools, and timing a whole command."""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import psutil

FAIRSET = [sys.executable, "-m", "fairset"]


def options(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder of benchmark data sets")
    parser.add_argument("--tools", type=Path, help="the planting and scoring scripts; by default beside --data")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for runs, caches and environments")
    return parser


def tool(arguments: argparse.Namespace, script: str, *values: object) -> str:
    line = [sys.executable, "-B", (arguments.tools or arguments.data.parent / "tools") / script, *map(str, values)]
    return subprocess.run(line, check=True, capture_output=True, text=True).stdout


def timed(
    line: list, cache: Path | None = None, statuses: tuple = (0,), cwd: Path | None = None, log: Path | None = None
) -> dict[str, float]:
    """Wall time, and the peak memory of the command and all its descendants, with shared pages counted once."""
    environment = os.environ | ({"XDG_CACHE_HOME": str(cache.absolute())} if cache else {})
    environment.setdefault(
        "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface").expanduser())
    )
    started, peak = time.monotonic(), 0
    with (
        (log or Path(os.devnull)).open("wb") as output,
        psutil.Popen(list(map(str, line)), env=environment, cwd=cwd, stdout=output) as process,
    ):
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_full_info().pss for p in [process, *process.children(recursive=True)]))
                process.wait(timeout=3)
    if process.returncode not in statuses:
        raise SystemExit(f"{line} ended with status {process.returncode}")
    return {"seconds": round(time.monotonic() - started, 1), "peak_gb": round(peak / 1e9, 2)}


def throwaway_python(folder: Path, *packages: str, shared: Path | None = None) -> Path:
    """An environment for a peer, which Fairset never depends on. It may use the packages in `shared`."""
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        if shared:  # So that both sides run on the same torch.
            (next(folder.glob("lib/*/site-packages")) / "shared.pth").write_text(str(shared))
        subprocess.run([folder / "bin/pip", "install", "--quiet", *packages], check=True)
    return folder / "bin/python"


def ratio(reached: float, target: float = 2) -> dict[str, float]:
    """How many times as fast as its peer or baseline. `everything.py` ranks the figures that have these two keys."""
    return {"speedup": round(reached, 2), "target": round(target, 2)}


def report(name: str, figures: dict, stream: TextIO = sys.stdout) -> None:
    print(json.dumps({"benchmark": name} | figures), file=stream, flush=True)


def report_machine() -> None:
    from fairset.models.device import device, precision

    report(
        "machine",
        {
            "platform": platform.platform(),
            "cores": os.cpu_count(),
            "device": str(device()),
            "precision": str(precision()),
        },
    )
