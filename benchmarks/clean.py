"""Accuracy of `fairset clean` on planted errors beside ObjectLab's, and its time beside one RetinaNet pass."""

import argparse
import json
import subprocess
import time
from pathlib import Path
from statistics import mean

from measure import FAIRSET, options, report, report_machine, throwaway_python, timed, tool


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


def speed(folder: Path, out: Path, share: float) -> None:
    """RetinaNet runs half before and half after the command, in case the machine's speed drifts."""
    files = sorted(folder.rglob("*.jpg"))
    half = int(len(files) * share / 2)
    before = retinanet_seconds(files[:half])
    cost = timed([*FAIRSET, "clean", folder, "--out", out / "timed", "--quiet"], out / "cold-cache")
    baseline = (before + retinanet_seconds(files[-half:])) * len(files) / (2 * half)
    ratio = round(cost["seconds"] / baseline, 2)
    report(f"{folder.name}, cold cache", cost | {"retinanet_seconds": round(baseline), "ratio": ratio})


def accuracy(arguments: argparse.Namespace, name: str) -> None:
    out, scores = arguments.out, []
    peer = throwaway_python(out / "cleanlab", "cleanlab", "pyarrow", "matplotlib", "tqdm")
    for seed in arguments.seeds:
        planted, run, rival = (out / f"{name}-{seed}" / part for part in ("planted", "run", "objectlab"))
        labels, truth = planted / "labels.json", planted / "truth.json"
        tool(arguments, "plant_errors.py", arguments.data / f"{name}.coco.json", planted, "--seed", seed)
        cost = timed(
            [*FAIRSET, "clean", labels, "--images", arguments.data / name, "--out", run, "--quiet"], out / "cache"
        )
        subprocess.run([peer, Path(__file__).with_name("objectlab.py"), labels, run, rival], check=True)
        ours, theirs = (json.loads(tool(arguments, "score_labels.py", truth, folder)) for folder in (run, rival))
        scores.append(ours | {"objectlab_image_ap": theirs["image_ap"]})
        report(f"{name}, seed {seed}", scores[-1] | cost)
    report(f"{name}, mean", {key: round(mean(score[key] for score in scores), 3) for key in scores[0]})


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--parts", nargs="+", default=["speed", "accuracy"])
    parser.add_argument("--sets", nargs="+", default=["hardhat", "road"], help="the first is timed")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--retinanet-share", type=float, default=1, help="of the images to time it on")
    arguments = parser.parse_args()
    report_machine()
    if "speed" in arguments.parts:
        speed(arguments.data / arguments.sets[0], arguments.out, arguments.retinanet_share)
    for name in arguments.sets if "accuracy" in arguments.parts else ():
        accuracy(arguments, name)


if __name__ == "__main__":
    main()
