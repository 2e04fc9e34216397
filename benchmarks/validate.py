"""`fairset validate` on planted copies and on sets of known rank, and its gate beside all-pairs MS-SSIM."""

import csv
import json
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from dedup import quarters
from measure import FAIRSET, options, report, report_machine, timed, tool
from PIL import Image, ImageFilter

SYNTHETIC, ORIGINALS, TIMED_PAIRS = 5500, 432, 96


def copies(arguments, name: str) -> None:
    folder = arguments.out / name
    tool(arguments, "plant_copies.py", arguments.data / name, folder, "--seed", arguments.seed)
    line = [*FAIRSET, "validate", folder / "query", "--real", folder / "reference", "--out", folder / "run"]
    cost = timed([*line, "--fid-weights", "off", "--quiet"], statuses=(0, 3))
    edits = {row["test"]: row["edit"] for row in csv.DictReader((folder / "pairs.csv").read_text().splitlines())}
    kept = {row["image"]: row["accepted"] for row in pq.read_table(folder / "run/images.parquet").to_pylist()}
    figures = {
        "copies_rejected": np.mean([not kept[image] for image in edits]),
        "unedited_rejected": np.mean([not kept[image] for image, edit in edits.items() if edit == "none"]),
        "others_kept": np.mean([kept[image] for image in kept.keys() - edits.keys()]),
    }
    report(f"copies of {name}", figures | cost | json.loads((folder / "run/summary.json").read_bytes())["rejected"])


def ranking(data: Path) -> None:
    from fairset.models.perceptual import DinoFeatures
    from fairset.synthesis import quality

    hardhat, road = (
        [Image.open(path) for path in sorted((data / name).rglob("*.jpg"))[:200]] for name in ("hardhat", "road")
    )
    blurred = [image.filter(ImageFilter.GaussianBlur(4)) for image in hardhat[100:]]
    network, sets = (
        DinoFeatures(),
        {"real": hardhat[:100], "held-out real": hardhat[100:], "blurred": blurred, "road": road[:100]},
    )
    features = {name: np.concatenate([network([np.asarray(i)]) for i in images]) for name, images in sets.items()}
    measures, real = (quality.frechet_distance, quality.kernel_distance, quality.coverage), features.pop("real")
    for name, other in features.items():
        report(f"hardhat against {name}", {measure.__name__: round(measure(real, other), 3) for measure in measures})


def gate_alone(real: Path, synthetic: Path, work: Path) -> None:
    from fairset.data.collections import read_images
    from fairset.data.source import Source
    from fairset.jobs.cluster import connected
    from fairset.jobs.gate import Gate
    from fairset.jobs.progress import Reporter
    from fairset.models.pretrained import model_file

    originals, images = (read_images(Source(folder)) for folder in (real, synthetic))
    with connected():
        gate = Gate(originals, work, Reporter(False), None, model_file("timm/vgg16.tv_in1k", "model.safetensors"), 0)
        gate.screen(images.table, images.present)


def speed(data: Path, out: Path) -> None:
    import torch
    from torchmetrics.functional.image import multiscale_structural_similarity_index_measure

    files = sorted(quarters(data, out / "synthetic", SYNTHETIC + ORIGINALS).iterdir(), key=lambda file: int(file.stem))
    (out / "real").mkdir()
    real = [file.rename(out / "real" / file.name) for file in files[:ORIGINALS]]
    cost = timed(
        [
            sys.executable,
            "-c",
            f"from validate import *; gate_alone(*map(Path, {[str(out / n) for n in ('real', 'synthetic', 'work')]}))",
        ],
        cwd=Path(__file__).parent,
    )
    batch = (
        torch.from_numpy(np.stack([Image.open(file).resize((416, 416)) for file in real[:9]])).permute(0, 3, 1, 2) / 255
    )
    started = time.monotonic()
    for _ in range(TIMED_PAIRS // 8):
        multiscale_structural_similarity_index_measure(batch[1:], batch[:-1], data_range=1.0, reduction="none")
    all_pairs = (time.monotonic() - started) / TIMED_PAIRS * SYNTHETIC * ORIGINALS
    report(
        "gate", cost | {"all_pairs_hours": round(all_pairs / 3600, 1), "speedup": round(all_pairs / cost["seconds"])}
    )


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--parts", nargs="+", default=["hardhat", "road", "ranking", "speed"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    report_machine()
    for part in arguments.parts:
        if part == "ranking":
            ranking(arguments.data)
        elif part == "speed":
            speed(arguments.data, arguments.out.absolute())
        else:
            copies(arguments, part)


if __name__ == "__main__":
    main()
