"""`fairset validate` on planted copies and on sets of known rank, and its gate beside all-pairs MS-SSIM."""

import csv
import json
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from dedup import quarters
from measure import FAIRSET, options, ratio, report, report_machine, timed, tool
from PIL import Image, ImageFilter

SYNTHETIC, ORIGINALS, TIMED_PAIRS = 5500, 432, 96
LABELLED, PASTED = 200, 40


def validated(synthetic: Path, real: Path, run: Path, *more: str) -> tuple[dict, dict, dict[str, bool]]:
    """The whole command's cost, its summary, and which images it kept."""
    line = [*FAIRSET, "validate", synthetic, "--real", real, "--out", run, "--fid-weights", "off", "--quiet", *more]
    cost = timed(line, statuses=(0, 3))
    kept = {row["image"]: row["accepted"] for row in pq.read_table(run / "images.parquet").to_pylist()}
    return cost, json.loads((run / "summary.json").read_bytes()), kept


def copies(arguments, name: str) -> None:
    folder = arguments.out / name
    tool(arguments, "plant_copies.py", arguments.data / name, folder, "--seed", arguments.seed)
    cost, summary, kept = validated(folder / "query", folder / "reference", folder / "run")
    edits = {row["test"]: row["edit"] for row in csv.DictReader((folder / "pairs.csv").read_text().splitlines())}
    figures = {
        "copies_rejected": np.mean([not kept[image] for image in edits]),
        "unedited_rejected": np.mean([not kept[image] for image, edit in edits.items() if edit == "none"]),
        "others_kept": np.mean([kept[image] for image in kept.keys() - edits.keys()]),
    }
    report(f"copies of {name}", figures | cost | summary["rejected"])


def labelled(arguments) -> None:
    """Other photos stand in for synthetic ones. Some get an original's labelled region, scaled, over one of theirs."""
    root, out, rng = arguments.data / "hardhat", arguments.out / "labelled", np.random.default_rng(arguments.seed)
    coco = json.loads((arguments.data / "hardhat.coco.json").read_bytes())
    images = rng.permutation(coco["images"])[: 2 * LABELLED].tolist()
    boxes = {image["id"]: [a for a in coco["annotations"] if a["image_id"] == image["id"]] for image in images}

    def largest(image: dict) -> list[int]:
        x, y, w, h = max((a["bbox"] for a in boxes[image["id"]]), key=lambda box: min(box[2:]), default=[0] * 4)
        return [round(edge) for edge in (x, y, x + w, y + h)] if min(w, h) >= 32 else []

    sets = {"real": images[:LABELLED], "made": images[LABELLED:]}
    takers, donors = (list(filter(largest, sets[name]))[:PASTED] for name in ("made", "real"))
    donor_of = {taker["file_name"]: donor for taker, donor in zip(takers, donors, strict=True)}
    for name, members in sets.items():
        for image in members:
            picture, file = Image.open(root / image["file_name"]), out / name / image["file_name"]
            if donor := donor_of.get(image["file_name"]):
                x1, y1, x2, y2 = largest(image)
                region = Image.open(root / donor["file_name"]).crop(largest(donor))
                picture.paste(region.resize((x2 - x1, y2 - y1)), (x1, y1))
            file.parent.mkdir(parents=True, exist_ok=True)
            picture.save(file, quality=90)
        annotations = [label for image in members for label in boxes[image["id"]]]
        (out / name / "labels.json").write_text(json.dumps(coco | {"images": members, "annotations": annotations}))
    cost, summary, kept = validated(out / "made", out / "real", out / "run", "--state-class", "head")
    figures = {
        "pasted_rejected": np.mean([not kept[image] for image in donor_of]),
        "others_kept": np.mean([kept[image] for image in kept.keys() - donor_of.keys()]),
    }
    report("reused regions", figures | cost | summary["rejected"])
    report("checks", {check["name"]: f"{check['status']}: {check['result']}" for check in summary["checks"]})


def ranking(data: Path) -> None:
    from fairset.models.perceptual import dino_features
    from fairset.synthesis import quality

    hardhat, road = (
        [Image.open(path) for path in sorted((data / name).rglob("*.jpg"))[:200]] for name in ("hardhat", "road")
    )
    blurred = [image.filter(ImageFilter.GaussianBlur(4)) for image in hardhat[100:]]
    sets = {"real": hardhat[:100], "held-out real": hardhat[100:], "blurred": blurred, "road": road[:100]}
    features = {name: np.concatenate([dino_features([np.asarray(i)]) for i in images]) for name, images in sets.items()}
    measures, real = (quality.frechet_distance, quality.kernel_distance, quality.coverage), features.pop("real")
    for name, other in features.items():
        report(f"hardhat against {name}", {measure.__name__: round(measure(real, other), 3) for measure in measures})


def speed(data: Path, out: Path) -> None:
    import torch
    from torchmetrics.functional.image import multiscale_structural_similarity_index_measure

    files = sorted(quarters(data, out / "synthetic", SYNTHETIC + ORIGINALS).iterdir(), key=lambda file: int(file.stem))
    (out / "real").mkdir()
    real = [file.rename(out / "real" / file.name) for file in files[:ORIGINALS]]
    cost, summary, _ = validated(out / "synthetic", out / "real", out / "run")
    report("stages", summary["seconds"])
    batch = (
        torch.from_numpy(np.stack([Image.open(file).resize((416, 416)) for file in real[:9]])).permute(0, 3, 1, 2) / 255
    )
    started = time.monotonic()
    for _ in range(TIMED_PAIRS // 8):
        multiscale_structural_similarity_index_measure(batch[1:], batch[:-1], data_range=1.0, reduction="none")
    all_pairs = (time.monotonic() - started) / TIMED_PAIRS * SYNTHETIC * ORIGINALS
    report("gate", cost | {"all_pairs_hours": round(all_pairs / 3600, 1)} | ratio(all_pairs / cost["seconds"], 300))


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--parts", nargs="+", default=["hardhat", "road", "labelled", "ranking", "speed"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    report_machine()
    for part in arguments.parts:
        if part == "ranking":
            ranking(arguments.data)
        elif part == "labelled":
            labelled(arguments)
        elif part == "speed":
            speed(arguments.data, arguments.out.absolute())
        else:
            copies(arguments, part)


if __name__ == "__main__":
    main()
