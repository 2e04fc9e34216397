"""The share of all cores' time that a large job spends in models and in decoding, from samples of every process."""

import os
from pathlib import Path

from dedup import quarters
from measure import FAIRSET, options, ratio, report, report_machine, timed

from fairset.jobs.cluster import environment

TARGET = 0.85


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--parts", nargs="+", choices=("clean", "dedup"), default=["clean", "dedup"])
    arguments = parser.parse_args()
    report_machine()
    for command in arguments.parts:
        (samples := (out := arguments.out.absolute() / command) / "samples").mkdir(parents=True)
        given = arguments.data / "hardhat" if command == "clean" else quarters(arguments.data, out / "photos", 10_000)
        paths = filter(None, [str(Path(__file__).resolve().with_name("sampling")), os.environ.get("PYTHONPATH")])
        with environment(PYTHONPATH=os.pathsep.join(paths), SAMPLES=str(samples)):
            cost = timed([*FAIRSET, command, given, "--out", out / "run", "--quiet"], out / "cache")
        counted = sum(float(line) for file in samples.iterdir() for line in file.read_text().split())
        share = counted / (cost["seconds"] * os.cpu_count())
        report(f"{command}: models and decoding", cost | {"share": round(share, 3)} | ratio(share / TARGET, 1))


if __name__ == "__main__":
    main()
