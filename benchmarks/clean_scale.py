"""`fairset clean` on large inputs: with given predictions beside ObjectLab, and with ten times the images."""

import argparse

import numpy as np
from clean import objectlab, summary
from drawn_labels import DrawnLabels
from measure import FAIRSET, options, ratio, report, report_machine, timed

from fairset.demo import write_road_scenes

SAMPLE = 1000


def predictions(arguments: argparse.Namespace) -> None:
    """Ten boxes an image, of which one in a hundred is left out and one has another class."""
    out, drawn, rng = arguments.out / "predictions", DrawnLabels.of(arguments.images, 10), np.random.default_rng(1)
    lost, swapped = rng.random((2, len(drawn.label))) < 0.01
    drawn.kept, drawn.label[swapped] = ~lost, (drawn.label[swapped] + 1) % len(drawn.classes)
    labels, results = drawn.write(out)
    drawn.images, drawn.kept, drawn.results = SAMPLE, drawn.kept & (drawn.image < SAMPLE), []
    sample = drawn.write(out / "sample")[0]
    cost = timed([*FAIRSET, "clean", labels, "--predictions", results, "--out", out / "run", "--quiet"])
    peer = objectlab(arguments.out, "speed", sample, out / "run")["seconds"] * arguments.images / SAMPLE
    found = {"errors": int((lost | swapped).sum()), "flagged": summary(out / "run")["flagged"]}
    figures = cost | found | {"objectlab_seconds": round(peer)} | ratio(peer / cost["seconds"], 10)
    report(f"clean --predictions, {arguments.images:,} images", figures)


def growth(arguments: argparse.Namespace) -> None:
    """Drawn scenes, a cold cache and one round."""
    for images in (1000, 10_000):
        write_road_scenes((out := arguments.out / f"growth-{images}") / "set", images, images // 5)
        line = ["clean", out / "set", "--out", out / "run", "--input-size", arguments.input_size, "--rounds", 1]
        cost = timed([*FAIRSET, *line, "--quiet"], out / "cache")
        report(f"clean, {images:,} images", cost | {"stages": summary(out / "run")["seconds"]})


def main() -> None:
    parts, parser = {part.__name__: part for part in (predictions, growth)}, options(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--images", type=int, default=100_000, help="for the part with predictions")
    parser.add_argument("--input-size", type=int, default=448, help="for the part on growth")
    arguments = parser.parse_args()
    report_machine()
    for part in arguments.parts:
        parts[part](arguments)


if __name__ == "__main__":
    main()
