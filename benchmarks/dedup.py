"""Accuracy of `fairset dedup` on ciFAIR's pairs and on planted copies, and its time beside imagededup's."""

import io
import json
import sysconfig
from itertools import islice, product
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import FAIRSET, options, ratio, report, report_machine, throwaway_python, timed, tool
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


def mosaics(data: Path, file: Path, count: int) -> Path:
    """Distinct thumbnails: four of CIFAR's images each, drawn at random. One in a hundred is a mirrored copy."""
    images = pq.read_table(data / "cifair100/train.parquet")["image"].to_pylist()
    tiles = np.stack([Image.open(io.BytesIO(image["bytes"])).resize((16, 16)) for image in images])
    drawn = tiles[np.random.default_rng(0).integers(len(tiles), size=(count, 2, 2))]
    pictures = drawn.transpose(0, 1, 3, 2, 4, 5).reshape(count, 32, 32, 3)
    pictures[1::100] = pictures[::100, :, ::-1][: len(pictures[1::100])]
    rows = [{"bytes": cv2.imencode(".png", p)[1].tobytes(), "path": f"{n}.png"} for n, p in enumerate(pictures)]
    pq.write_table(pa.table({"image": rows}), file, row_group_size=1000)
    return file


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--parts", nargs="+", default=["copies", "cifair", "few", "photos", "scale"])
    parser.add_argument("--sets", nargs="+", default=["hardhat", "road"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    data, out = arguments.data, arguments.out
    out.mkdir(parents=True, exist_ok=True)
    report_machine()

    def dedup(run: Path, *inputs: object, after: Path | None = None) -> dict:
        """With a cold cache, or with that of the run `after`."""
        cost = timed([*FAIRSET, "dedup", *inputs, "--out", run, "--quiet"], out / f"{(after or run).name}-cache")
        return cost | {"stages": json.loads((run / "summary.json").read_bytes())["seconds"]}

    def again(name: str, run: Path, cold: dict, grown: Path) -> None:
        warm = dedup(out / f"{run.name}-again", grown, after=run)
        report(f"{name} again, with 1% more", warm | ratio(cold["seconds"] / warm["seconds"], 5))

    def score(truth: Path, run: Path) -> dict:
        return json.loads(tool(arguments, "score_duplicates.py", truth, run))

    def beside_imagededup(ours: dict, folder: Path) -> dict:
        peer = throwaway_python(out.parent / "imagededup", "imagededup", shared=Path(sysconfig.get_path("purelib")))
        theirs = timed([peer, Path(__file__).with_name("imagededup_cnn.py"), folder])
        return ours | {"imagededup": theirs} | ratio(theirs["seconds"] / ours["seconds"])

    for name, seed in product(arguments.sets, arguments.seeds) if "copies" in arguments.parts else ():
        copies = out / f"{name}-{seed}"
        photos = len(list((data / name).rglob("*.jpg")))
        sizes = ["--references", 200, "--copies", 100] if photos < 632 else []
        tool(arguments, "plant_copies.py", data / name, copies, "--seed", seed, *sizes)
        cost = dedup(run := out / f"{name}-{seed}-run", copies / "reference", "--test", copies / "query")
        report(f"copies of {name}, seed {seed}", score(copies / "pairs.csv", run) | cost)
    if "cifair" in arguments.parts:
        train, test = data / "cifair100/train.parquet", data / "cifair100/test.parquet"
        cost = beside_imagededup(
            dedup(out / "cifair", train, "--test", test), unpack([train, test], out / "cifair-files")
        )
        report("cifair100", score(data / "cifair100/pairs.csv", out / "cifair") | cost)
    if "few" in arguments.parts:
        folder = quarters(data, out / "few-files", 1000)
        report("1,000 photos", beside_imagededup(dedup(out / "few", folder), folder))
    if "photos" in arguments.parts:
        folder = quarters(data, out / "photo-files", 10_100)
        late = [file.rename(out / file.name) for file in sorted(folder.iterdir())[::101]]
        report("10,000 photos", cold := beside_imagededup(dedup(out / "photos", folder), folder))
        for file in late:
            file.rename(folder / file.name)
        again("10,000 photos", out / "photos", cold, folder)
    if "scale" in arguments.parts:
        small, large = (dedup(out / str(n), mosaics(data, out / f"{n}.parquet", n)) for n in (25_000, 250_000))
        report("25,000 thumbnails", small)
        report("250,000 thumbnails", large | ratio(10 * small["seconds"] / large["seconds"], 10 / 11))
        again("250,000 thumbnails", out / "250000", large, mosaics(data, out / "grown.parquet", 252_500))


if __name__ == "__main__":
    main()
