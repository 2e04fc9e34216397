"""Jobs on three Ray nodes with logical GPUs, with their data and runs on an S3 server."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import psutil
import pytest
import ray
from helpers import table_of_tiles, wait_until
from local_cluster import add_node, local_cluster, s3_server
from ray.job_submission import JobSubmissionClient

import fairset
from fairset.data import storage
from fairset.jobs import stages
from fairset.jobs.cluster import connected
from fairset.jobs.pools import Placement, placed

pytestmark = pytest.mark.skipif(not shutil.which("weed") and not os.environ.get("CI"), reason="weed is not on PATH")
GPU_NODE = {"num_cpus": 1, "num_gpus": 1}


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as uri:
        storage.write_table(storage.location(uri) / "set/train.parquet", table_of_tiles(1200))
        yield storage.location(uri)


@pytest.fixture(scope="module")
def cluster(bucket):
    with local_cluster([{"num_cpus": 0}, GPU_NODE, GPU_NODE]) as started:
        yield started


@pytest.fixture(scope="module")
def submit(cluster, command):
    return lambda *arguments, **more: command("submit", *arguments, "--address", f"http://{cluster.webui_url}", **more)


def job(bucket, name, *settings):
    changes = f"dataset={bucket}/set", f"out={bucket}/{name}", "test=", "gpu_share=1", *settings
    return ["jobs/dedup.yaml", *(f"--set={change}" for change in changes)]


def results(run):
    images, pairs = (storage.read_table(run / f"{name}.parquet") for name in ("images", "pairs"))
    return images.to_pylist(), pairs.filter(pairs["flagged"]).select(["image", "match", "grade"]).to_pylist()


@pytest.fixture(scope="module")
def undisturbed(submit, bucket):
    return submit(*job(bucket, "calm", "fail_on=duplicates"))


def test_submit_follows_the_log_and_exits_with_the_jobs_status(undisturbed, bucket):
    assert undisturbed.returncode == 3, undisturbed.stdout + undisturbed.stderr
    assert "Embedding images" in undisturbed.stdout and "30 duplicates in 1,200 images" in undisturbed.stdout
    assert len(storage.read_table(bucket / "calm/deduplicated/train.parquet")) == 1170
    assert (bucket / "calm/report.html").exists() and not list((bucket / "calm/work").rglob("*.*"))


def test_a_killed_actor_and_a_lost_node_change_no_row(undisturbed, cluster, bucket):
    def shards():
        return len(list((bucket / "rough/work/thumbnails").glob("*.arrow")))

    def disturb():
        wait_until(lambda: shards() >= 1, 60)
        actors = [p for p in psutil.Process().children(recursive=True) if p.name().startswith("ray::MapWorker")]
        lost, raylet = next(iter(cluster.worker_nodes)), lambda node: node.all_processes["raylet"][0].process.pid
        next(actor for actor in actors if actor.ppid() != raylet(lost)).kill()
        done = shards()
        cluster.remove_node(lost, allow_graceful=False)
        return done

    with ThreadPoolExecutor() as threads:
        disturbed = threads.submit(disturb)
        summary = fairset.dedup(bucket / "set", out=bucket / "rough", address=cluster.address, quiet=True)
    add_node(cluster, **GPU_NODE)
    assert disturbed.result() < 12 and summary["images"] == 1200
    assert results(bucket / "rough") == results(bucket / "calm")


def test_each_gpu_gets_one_model_and_more_models_than_gpus_take_turns(cluster, tmp_path):
    def train(file):
        started = time.time()
        time.sleep(1.5)
        file.write_text(f"{ray.get_runtime_context().get_node_id()} {len(ray.get_gpu_ids())} {started} {time.time()}")
        yield 1

    with connected(cluster.address), placed(Placement()):
        stages.side_by_side(train, [(tmp_path / str(fold),) for fold in range(3)], lambda steps: None)
    folds = sorted(file.read_text().split() for file in tmp_path.iterdir())
    assert len({node for node, *_ in folds}) == 2 and {gpus for _, gpus, *_ in folds} == {"1"}
    assert all(a[3] <= b[2] for a, b in pairwise(folds) if a[0] == b[0])


def test_a_job_that_waits_says_what_for_and_can_be_listed_and_stopped(cluster, submit, bucket):
    client = JobSubmissionClient(f"http://{cluster.webui_url}")
    with connected(cluster.address):
        hogs = [ray.remote(num_gpus=1, num_cpus=0)(type("Hog", (), {})).remote() for _ in range(2)]
        ray.get([hog.__ray_ready__.remote() for hog in hogs], timeout=60)
        id = submit(*job(bucket, "waiting"), "--detach").stdout.strip()
        wait_until(lambda: "Waiting for a node with 1 GPU" in client.get_job_logs(id))
        with pytest.raises(fairset.InputError, match="Another process is running"):
            fairset.dedup(bucket / "set", out=bucket / "waiting", fail_on=["leaks"])
        assert [id, "dedup", "RUNNING"] in [line.split()[:3] for line in submit("--list").stdout.splitlines()]
        assert "STOPPED" in submit("--stop", id).stdout
    assert not (bucket / "waiting/summary.json").exists()


def test_a_wrong_token_is_named(submit):
    result = submit("--list", env={"RAY_AUTH_TOKEN": "wrong"})
    assert (result.returncode, "RAY_AUTH_TOKEN" in result.stderr) == (2, True), result.stderr


def test_plain_ray_job_submit_runs_a_job_file(cluster, bucket, scenes):
    line = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", f"http://{cluster.webui_url}"]
    line += ["--working-dir", "jobs", "--", "python", "-m", "fairset", "run", "convert.yaml"]
    subprocess.run([*line, f"--set=dataset={scenes}", f"--set=out={bucket}/coco"], check=True, capture_output=True)
    assert fairset.inspect(f"{bucket}/coco") == fairset.inspect(scenes)


def test_a_path_that_only_the_driver_sees_is_refused(cluster, scenes, tmp_path):
    handle = os.open(scenes, os.O_RDONLY)
    own = os.dup2(handle, 900)  # No other process has this one open.
    with pytest.raises(fairset.InputError, match=r"can't see /proc/self/fd/900"):
        fairset.dedup(f"/proc/self/fd/{own}", out=tmp_path, address=cluster.address)
    os.close(handle), os.close(own)
