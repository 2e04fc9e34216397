"""Times `inspect` and `convert` beside other tools, as whole commands, on small real sets and large made-up ones."""

import shutil
import statistics
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from loading import compile_fairset, measured, write_set
from measure import FAIRSET, options, ratio, report, throwaway_python

import fairset

PEERS = ("globox==2.9.0", "supervision==0.34.4", "pycocotools==2.0.11", "hotcoco==1.3.0", "panlabel==0.7.0")
SUPERVISION = """
import sys, supervision
given, labels, images, classes, to, out = sys.argv[1:]
read = {"coco": "from_coco", "voc": "from_pascal_voc", "yolo": "from_yolo"}[given]
dataset = getattr(supervision.DetectionDataset, read)(images, labels, *[classes][: given == "yolo"])
if to == "coco":
    dataset.as_coco(annotations_path=f"{out}/labels.json")
elif to:
    getattr(dataset, {"voc": "as_pascal_voc", "yolo": "as_yolo"}[to])(annotations_directory_path=out)
"""
GLOBOX = {"coco": "coco", "voc": "pascalvoc", "yolo": "yolov5"}
# A format's labels and images as `convert` lays them out, and the format that it is converted to.
LAYOUTS = {
    "coco": ("labels.json", "", "yolo"),
    "voc": ("Annotations", "JPEGImages", "coco"),
    "yolo": ("labels", "images", "coco"),
}


def write_layouts(labels: Path, images: Path | None, folder: Path) -> None:
    """The same boxes in each format, laid out so that every tool reads them."""
    for format in LAYOUTS:
        fairset.convert(labels, images=images, to=format, out=folder / format)
    shutil.copy(folder / "yolo/data.yaml", folder / "yolo/labels")  # Where hotcoco looks for it.


def write_large(folder: Path, boxes: int) -> None:
    write_layouts(write_set(folder / "made", boxes, 0, True), None, folder)


def lines(tools: Path, format: str, folder: Path, out: Path) -> dict[str, dict[str, list]]:
    """By task and tool. No tool is asked to copy images."""
    labels, images, to = folder / LAYOUTS[format][0], folder / LAYOUTS[format][1], LAYOUTS[format][2]
    given, target = labels if format == "coco" else folder, out / "labels.json" if to == "coco" else out
    globox = [labels, "-f", GLOBOX[format], *(["-d", images] if format == "yolo" else [])]
    numbers = ["-A"] if to == "coco" else []
    supervision = [tools / "python", "-c", SUPERVISION, format, labels, images, folder / "data.yaml"]
    hotcoco = [tools / "coco", "convert", "--from", format, "--to", to, "--output", target, "--images-dir", images]
    inspect = {
        "fairset": [*FAIRSET, "inspect", given],
        "globox": [tools / "globox", "summary", *globox],
        "supervision": [*supervision, "", out],
        "panlabel": [tools / "panlabel", "stats", given, "--format", format],
    }
    if format == "coco":
        load = "import sys; from pycocotools.coco import COCO; COCO(sys.argv[1])"
        inspect |= {"pycocotools": [tools / "python", "-c", load, labels], "hotcoco": [tools / "coco", "stats", labels]}
    convert = {
        "fairset": [*FAIRSET, "convert", given, "--to", to, "--out", out, "--labels-only"],
        "globox": [tools / "globox", "convert", *globox, target, "-F", GLOBOX[to], *numbers],
        "supervision": [*supervision, to, out],
        "panlabel": [tools / "panlabel", "convert", "-f", format, "-t", to, "-i", given, "-o", target, "--allow-lossy"],
        "hotcoco": [*hotcoco, "--input", labels],
    }
    return {f"inspect {format}": inspect, f"convert {format} to {to}": convert}


def seconds(line: list, out: Path) -> float:
    shutil.rmtree(out, ignore_errors=True)
    (out / "images" if "globox" in str(line[0]) else out).mkdir(parents=True)  # globox makes no folders.
    return measured(line, subprocess.DEVNULL)[0]


if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("--boxes", type=int, default=160_000, help="in the large sets, 8 to an image")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--size", choices=("small", "large"), action="append")
    parser.add_argument("--format", choices=LAYOUTS, action="append")
    parser.add_argument("--without", action="append", default=[], help="a tool to leave out")
    arguments = parser.parse_args()
    tools, out = throwaway_python(arguments.out / "peers", *PEERS).parent, arguments.out / "written"
    compile_fairset()
    for size in arguments.size or ("small", "large"):
        if not (folder := arguments.out / size).exists():
            with ProcessPoolExecutor(1) as pool:
                small = write_layouts, arguments.data / "hardhat.coco.json", arguments.data / "hardhat", folder
                pool.submit(*(small if size == "small" else (write_large, folder, arguments.boxes))).result()
        for format in arguments.format or LAYOUTS:
            for task, given in lines(tools, format, folder / format, out).items():
                chosen = {tool: line for tool, line in given.items() if tool not in arguments.without}
                runs = [{tool: seconds(line, out) for tool, line in chosen.items()} for _ in range(arguments.runs)]
                medians = {tool: round(statistics.median(run[tool] for run in runs), 3) for tool in chosen}
                best = min(value for tool, value in medians.items() if tool != "fairset")
                report(f"{task}, {size}", medians | ratio(best / medians["fairset"]))
