"""Jobs on a local cluster of several nodes: two nodes against one, work redone after a kill, and each command on S3."""

import shutil
import threading
import time
import uuid
from collections import Counter
from pathlib import Path

import pyarrow as pa
import yaml
from local_cluster import add_node, local_cluster, s3_server
from measure import FAIRSET, options, ratio, report, report_machine, timed
from tiny_models import tiny_pipeline

from fairset.data import storage
from fairset.demo import write_road_scenes
from fairset.jobs import stages
from fairset.jobs.cluster import connected

IMAGES, SHARD, PIXELS = 256, 8, 448**2


class Encode:
    """The inference stage of `clean`, which leaves a mark for every shard that it starts."""

    def __init__(self, marks: Path) -> None:
        from fairset.models.cache import FeatureCache

        self.marks, self.cache = marks, FeatureCache(marks, 0, PIXELS)

    def __call__(self, batch: pa.Table) -> pa.Table:
        storage.write_whole(self.marks / f"{batch['row'][0]}.{uuid.uuid4().hex}", b"")
        for path in batch["path"].to_pylist():
            self.cache.features(path, path)
        return batch.select(["row"])


def nodes(data: Path, out: Path) -> None:
    files = [str(file) for file in sorted((data / "hardhat").rglob("*.jpg"))[:IMAGES]]
    images = pa.table({"row": range(IMAGES), "path": files})

    def encode(name: str, count: int = IMAGES) -> float:
        started = time.monotonic()
        rows = stages.through(images[:count], SHARD, lambda done: None, Encode, out / name)["row"].to_pylist()
        assert rows == list(range(count))
        return round(time.monotonic() - started, 1)

    def timed_warm(name: str) -> float:
        encode("warm-up", 4 * SHARD)
        return encode(name)

    with local_cluster([{"num_cpus": 0}, {"num_cpus": 1}], job_server=False) as cluster, connected(cluster.address):
        one = timed_warm("one")
        second = add_node(cluster, num_cpus=1)
        two = timed_warm("two")
        report("two nodes against one", {"one_node_seconds": one, "two_nodes_seconds": two} | ratio(one / two, 1.7))
        threading.Timer(two / 2, cluster.remove_node, (second, False)).start()
        seconds = encode("killed")
    starts = Counter(file.stem for file in (out / "killed").iterdir())
    report(
        "a node killed half way", {"shards": len(starts), "redone": starts.total() - len(starts), "seconds": seconds}
    )


def commands(out: Path, names: list[str], gpus: int) -> None:
    write_road_scenes(out / "scenes", images=60, errors=8)
    write_road_scenes(out / "others", images=24, errors=0, seed=5)
    tiny_pipeline().save_pretrained(out / "model")
    (out / "s3").mkdir()
    node = {"num_cpus": 1, "num_gpus": gpus}
    with s3_server(out / "s3") as bucket, local_cluster([{"num_cpus": 0}, node, node]) as cluster:
        for name in ("scenes", "others"):
            with storage.new_folder(storage.location(f"{bucket}/{name}")) as folder:
                shutil.copytree(out / name, folder, dirs_exist_ok=True)
        labelled = {"dataset": f"{bucket}/scenes", "cache_dir": f"{bucket}/cache"}
        checks = {"fid_weights": "off", "lpips_weights": "off", "face_detector": "off", "no_one_to_protect": True}
        drawing = {"model": str(out / "model"), "prompt": "a road", "count": 4, "steps": 2, "lora_steps": 2}
        jobs = {
            "convert": {"dataset": f"{bucket}/scenes", "to": "yolo"},
            "dedup": labelled,
            "clean": labelled | {"input_size": 192, "rounds": 1},
            "evaluate": {"run": f"{bucket}/clean", "seeds": 1},
            "validate": checks | {"dataset": f"{bucket}/others", "real": f"{bucket}/scenes/images"},
            "synth": checks | drawing | {"dataset": f"{bucket}/scenes/images"},
        }
        for name in names:
            job = {"command": name} | jobs[name] | ({} if name == "evaluate" else {"out": f"{bucket}/{name}"})
            (file := out / f"{name}.yaml").write_text(yaml.safe_dump(job))
            line = [*FAIRSET, "submit", file, "--address", cluster.webui_url]
            cost = timed(line, statuses=(0, 3), log=out / f"{name}.log")
            written = sorted(path.name for path in storage.location(job.get("out") or job["run"]).iterdir())
            report(f"{name}, submitted", {"seconds": cost["seconds"], "wrote": written})


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--parts", nargs="+", default=["nodes", "commands"])
    parser.add_argument("--commands", nargs="+", default=["convert", "dedup", "clean", "evaluate", "validate", "synth"])
    parser.add_argument("--gpus", type=int, default=0, help="logical GPUs on each node")
    arguments = parser.parse_args()
    report_machine()
    if "nodes" in arguments.parts:
        nodes(arguments.data, arguments.out.absolute())
    if "commands" in arguments.parts:
        commands(arguments.out.absolute(), arguments.commands, arguments.gpus)


if __name__ == "__main__":
    main()
