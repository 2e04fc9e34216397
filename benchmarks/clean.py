"""`fairset clean` on real sets: its time, its accuracy on planted errors, and what cleaning does for a detector."""

import argparse
import json
import subprocess
import time
from pathlib import Path
from statistics import mean

from measure import FAIRSET, options, ratio, report, report_machine, throwaway_python, timed, tool


def retinanet_seconds(images: list[Path]) -> float:
    """One fp32 pass at 448 px on all cores. Random weights cost the same as trained ones, or less."""
    import torch
    from torchvision.io import decode_image
    from torchvision.models.detection import retinanet_resnet50_fpn

    model = retinanet_resnet50_fpn(weights=None, weights_backbone=None, min_size=448, max_size=448).eval()
    started = time.monotonic()
    with torch.inference_mode():
        for path in images:
            model([decode_image(path, "RGB") / 255])
    return time.monotonic() - started


def objectlab(out: Path, *values: object) -> dict[str, float]:
    peer = throwaway_python(out / "cleanlab", "cleanlab", "pyarrow", "matplotlib", "tqdm")
    line = [peer, Path(__file__).with_name("objectlab.py"), *map(str, values)]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def summary(run: Path) -> dict:
    return json.loads((run / "summary.json").read_bytes())


def planted(arguments: argparse.Namespace, name: str, seed: int, share: float = 0.2) -> Path:
    """The folder of the damaged labels and the truth."""
    folder = arguments.out / f"{name}-{seed}-{share:g}" / "planted"
    tool(arguments, "plant_errors.py", arguments.data / f"{name}.coco.json", folder, "--seed", seed, "--share", share)
    return folder


def cleaned(arguments: argparse.Namespace, name: str, damaged: Path, run: str = "run", *more: object) -> Path:
    """Parts that need the same run share it, because a finished run is only read."""
    line = ["clean", damaged / "labels.json", "--images", arguments.data / name, "--out", damaged.parent / run]
    line += ["--input-size", arguments.input_size] * bool(arguments.input_size)
    timed([*FAIRSET, *line, *more, "--quiet"], arguments.out / "cache")
    return damaged.parent / run


def score(arguments: argparse.Namespace, damaged: Path, run: Path) -> dict[str, float]:
    return json.loads(tool(arguments, "score_labels.py", damaged / "truth.json", run))


def speed(arguments: argparse.Namespace) -> None:
    """RetinaNet runs half before and half after the command, in case the machine's speed drifts."""
    out, folder = arguments.out / "speed", arguments.data / (name := arguments.sets[0])
    files, coco = sorted(folder.rglob("*.jpg")), json.loads((arguments.data / f"{name}.coco.json").read_bytes())

    def timed_clean(run: str) -> dict[str, float]:
        (labels := out / f"{run}-labels").mkdir(parents=True)
        (labels / "labels.json").write_text(json.dumps(coco))
        return timed([*FAIRSET, "clean", labels, "--images", folder, "--out", out / run, "--quiet"], out / "cache")

    half = int(len(files) * arguments.retinanet_share / 2)
    before, cold = retinanet_seconds(files[:half]), timed_clean("cold")
    baseline = (before + retinanet_seconds(files[-half:])) * len(files) / (2 * half)
    figures = cold | {"retinanet_seconds": round(baseline)} | ratio(baseline / cold["seconds"], 1 / 0.7)
    report(f"clean {name}, cold cache", figures)
    del coco["annotations"][:: len(coco["annotations"]) // 10]
    again = timed_clean("again")
    report(f"clean {name} again, ten labels changed", again | ratio(cold["seconds"] / again["seconds"], 3))


def accuracy(arguments: argparse.Namespace) -> None:
    for name in arguments.sets:
        scores = []
        for seed in arguments.seeds:
            run = cleaned(arguments, name, damaged := planted(arguments, name, seed))
            peer = objectlab(arguments.out, "accuracy", damaged / "labels.json", run, damaged / "truth.json")
            scores.append(score(arguments, damaged, run) | peer)
            report(f"{name}, seed {seed}", scores[-1])
        report(f"{name}, mean", {key: round(mean(own[key] for own in scores), 3) for key in scores[0]})


def estimate(arguments: argparse.Namespace) -> None:
    """How much the estimated number of errors rises, against the number planted."""
    name, counts = arguments.sets[0], {}
    for share in (0, 0.05, 0.2, 0.5):
        damaged = planted(arguments, name, 0, share)
        counts[share] = summary(cleaned(arguments, name, damaged))["expected_errors"]
        errors = len(json.loads((damaged / "truth.json").read_bytes())["errors"])
        report(f"{name}, errors in {share:.0%}", {"planted": errors, "rise": round(counts[share] - counts[0], 1)})


def voter(arguments: argparse.Namespace) -> None:
    for name in ("road", "cctv"):
        damaged = planted(arguments, name, 0)
        for run, more in (("heads", ()), ("thorough", ("--thorough",))):
            result = summary(folder := cleaned(arguments, name, damaged, run, "--rounds", 1, *more))
            findings = [finding["message"] for finding in result["findings"]]
            report(f"{name}, {run}", score(arguments, damaged, folder) | {"findings": findings})


def evaluation(arguments: argparse.Namespace) -> None:
    damaged = planted(arguments, name := arguments.sets[0], 0, 0.5)
    fixed = cleaned(arguments, name, damaged, "fix", "--rounds", 1)
    dropped = cleaned(arguments, name, damaged, "drop", "--policy", "drop", "--max-drop", 0.5, "--rounds", 1)
    line = ["evaluate", fixed, "--beside", dropped, "--trusted", arguments.data / f"{name}.coco.json"]
    timed([*FAIRSET, *line, "--seeds", len(arguments.seeds), "--quiet"], arguments.out / "cache")
    for row in json.loads((fixed / "evaluation.json").read_bytes())["rows"]:
        report(f"{name}, a detector trained on: {row.pop('data')}", row)


PARTS = {part.__name__: part for part in (speed, accuracy, estimate, voter, evaluation)}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--sets", nargs="+", default=["hardhat", "road"], help="parts that need one take the first")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--retinanet-share", type=float, default=1, help="of the images to time it on")
    parser.add_argument("--input-size", type=int, help="a small one saves time; the part on speed ignores it")
    arguments = parser.parse_args()
    report_machine()
    for part in arguments.parts:
        PARTS[part](arguments)


if __name__ == "__main__":
    main()
