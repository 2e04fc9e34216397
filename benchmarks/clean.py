"""Accuracy of `fairset clean` on planted errors beside ObjectLab's, and its time beside one RetinaNet pass."""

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


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--sets", nargs="+", default=["hardhat", "road"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--share", type=float, default=0.2, help="of the images that get an error")
    parser.add_argument("--retinanet-share", type=float, default=1, help="of the images to time it on; 0 for none")
    arguments = parser.parse_args()
    out, peer = arguments.out, throwaway_python(arguments.out / "cleanlab", "cleanlab", "pyarrow", "matplotlib", "tqdm")
    report_machine()
    for name in arguments.sets:
        labels, images, scores = arguments.data / f"{name}.coco.json", arguments.data / name, []
        for seed in arguments.seeds:
            planted, run, rival = (out / f"{name}-{seed}" / part for part in ("planted", "run", "objectlab"))
            tool(arguments, "plant_errors.py", labels, planted, "--seed", seed, "--share", arguments.share)
            files = [images / image["file_name"] for image in json.loads(labels.read_bytes())["images"]]
            is_timed = arguments.retinanet_share and (name, seed) == (arguments.sets[0], arguments.seeds[0])
            half = files[: int(len(files) * arguments.retinanet_share / 2)]
            before = (
                retinanet_seconds(half) if is_timed else 0
            )  # Half before and half after, in case the machine drifts.
            line = [*FAIRSET, "clean", planted / "labels.json", "--images", images, "--out", run, "--quiet"]
            cost = timed(line, out / "cache")
            if is_timed:
                baseline = (before + retinanet_seconds(files[-len(half) :])) * len(files) / (2 * len(half))
                ratio = {"retinanet_seconds": round(baseline), "ratio": round(cost["seconds"] / baseline, 2)}
                report(f"{name}, cold cache", cost | ratio)
            subprocess.run(
                [peer, Path(__file__).with_name("objectlab.py"), planted / "labels.json", run, rival], check=True
            )
            ours, theirs = (
                json.loads(tool(arguments, "score_labels.py", planted / "truth.json", f)) for f in (run, rival)
            )
            scores.append(ours | {"objectlab_image_ap": theirs["image_ap"]})
            report(f"{name}, seed {seed}", scores[-1] | cost)
        report(f"{name}, mean", {key: round(mean(score[key] for score in scores), 3) for key in scores[0]})


if __name__ == "__main__":
    main()
