"""Accuracy of `fairset dedup` on ciFAIR's pairs and on planted copies, and its time beside imagededup's."""

import json
import sysconfig
from itertools import islice, product
from pathlib import Path

import pyarrow.parquet as pq
from measure import FAIRSET, options, report, report_machine, throwaway_python, timed, tool
from PIL import Image


def unpack(files: list[Path], folder: Path) -> Path:
    """imagededup reads folders only. This is not timed."""
    folder.mkdir(parents=True, exist_ok=True)
    for image in (image for file in files for image in pq.read_table(file)["image"].to_pylist()):
        (folder / image["path"]).write_bytes(image["bytes"])
    return folder


def quarters(data: Path, folder: Path, count: int) -> Path:
    """Distinct photos: the quarters of the detection sets' images, each scaled back to the whole one's size."""
    folder.mkdir(parents=True, exist_ok=True)
    photos = [path for name in ("hardhat", "road", "bccd", "cctv") for path in sorted((data / name).rglob("*.jpg"))]
    for number, (path, x, y) in enumerate(islice(product(photos, (0, 1), (0, 1)), count)):
        with Image.open(path) as image:
            w, h = image.width / 2, image.height / 2
            image.resize(image.size, box=(x * w, y * h, x * w + w, y * h + h)).save(
                folder / f"{number}.jpg", quality=90
            )
    return folder


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--parts", nargs="+", default=["copies", "cifair", "photos"])
    parser.add_argument("--sets", nargs="+", default=["hardhat", "road"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    data, out = arguments.data, arguments.out
    report_machine()

    def dedup(run: Path, *inputs: object) -> dict:
        return timed([*FAIRSET, "dedup", *inputs, "--out", run, "--quiet"])

    def score(truth: Path, run: Path) -> dict:
        return json.loads(tool(arguments, "score_duplicates.py", truth, run))

    def beside_imagededup(ours: dict, folder: Path) -> dict:
        peer = throwaway_python(out / "imagededup", "imagededup", shared=Path(sysconfig.get_path("purelib")))
        theirs = timed([peer, Path(__file__).with_name("imagededup_cnn.py"), folder])
        return ours | {"imagededup": theirs, "speedup": round(theirs["seconds"] / ours["seconds"], 2)}

    for name, seed in product(arguments.sets, arguments.seeds) if "copies" in arguments.parts else ():
        copies = out / f"{name}-{seed}"
        photos = len(list((data / name).rglob("*.jpg")))
        sizes = ["--references", 200, "--copies", 100] if photos < 632 else []
        tool(arguments, "plant_copies.py", data / name, copies, "--seed", seed, *sizes)
        cost = dedup(copies / "run", copies / "reference", "--test", copies / "query")
        report(f"copies of {name}, seed {seed}", score(copies / "pairs.csv", copies / "run") | cost)
    if "cifair" in arguments.parts:
        train, test = data / "cifair100/train.parquet", data / "cifair100/test.parquet"
        cost = beside_imagededup(
            dedup(out / "cifair", train, "--test", test), unpack([train, test], out / "cifair-files")
        )
        report("cifair100", score(data / "cifair100/pairs.csv", out / "cifair") | cost)
    if "photos" in arguments.parts:
        folder = quarters(data, out / "photo-files", 10_000)
        report("10,000 photos", beside_imagededup(dedup(out / "photos", folder), folder))


if __name__ == "__main__":
    main()
