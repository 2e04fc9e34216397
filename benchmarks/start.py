"""Fixed costs: the help, a mistake in the arguments, and a tiny job through the command line and through Python."""

import statistics
import subprocess
import sys
import time

from dedup import quarters
from drawn_labels import DrawnLabels
from measure import FAIRSET, options, ratio, report, report_machine

INSTANT_SECONDS, TINY_JOB_SECONDS = 0.5, 20


def seconds(line: list, status: int) -> float:
    started = time.monotonic()
    result = subprocess.run(line, capture_output=True, text=True)
    if result.returncode != status:
        raise SystemExit(result.stderr)
    return time.monotonic() - started


def main() -> None:
    arguments = options(__doc__).parse_args()
    out, photos = arguments.out, quarters(arguments.data, arguments.out / "photos", 20)
    report_machine()
    instant = {
        "--help": (["--help"], 0),
        "clean --help": (["clean", "--help"], 0),
        "an unknown option": (["clean", photos, "--nonsense"], 2),
        "an impossible value": (["clean", photos, "--out", out / "none", "--target", "7"], 2),
    }
    for name, (words, status) in instant.items():
        median = statistics.median(seconds([*FAIRSET, *words], status) for _ in range(5))
        report(name, {"seconds": round(median, 2)} | ratio(INSTANT_SECONDS / median, 1))
    program = "import fairset, sys; fairset.dedup(sys.argv[1], out=sys.argv[2], cache_gb=0, address='local')"
    labels, results = DrawnLabels.of(100, 5).write(out / "drawn")
    tiny = {
        "dedup of 20 photos": [*FAIRSET, "dedup", photos, "--cache-gb=0", "--out"],
        "the same on embedded Ray": [*FAIRSET, "dedup", photos, "--cache-gb=0", "--address=local", "--out"],
        "the same from Python": [sys.executable, "-c", program, photos],
        "clean of 100 images, with given predictions": [*FAIRSET, "clean", labels, "--predictions", results, "--out"],
    }
    for number, (name, line) in enumerate(tiny.items()):
        taken = seconds([*line, out / f"run{number}"], 0)
        report(name, {"seconds": round(taken, 1)} | ratio(TINY_JOB_SECONDS / taken, 1))


if __name__ == "__main__":
    main()
