"""Several Ray nodes with a job server, and an S3 server, on loopback. The tests use them too."""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import s3fs
from ray.cluster_utils import Cluster

from fairset.data.storage import cache_folder
from fairset.jobs.cluster import environment, private_head

OBJECT_STORE_BYTES = 200 << 20


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def add_node(cluster: Cluster, **resources):
    return cluster.add_node(**{"object_store_memory": OBJECT_STORE_BYTES, "node_ip_address": "127.0.0.1"} | resources)


@contextmanager
def local_cluster(nodes: list[dict], job_server: bool = True) -> Iterator[Cluster]:
    """`nodes` holds `num_cpus` and `num_gpus`, the head's first. The job server is at http://{cluster.webui_url}.

    Inside the block, the environment holds the cluster's token.
    """
    caches = cache_folder().parent
    weights = os.environ.get("HF_HOME", str(caches / "huggingface"))
    # A head that ray.init did not start sends one report even when told not to. It goes to a port that we hold shut.
    with private_head() as home, socket.socket() as shut:
        shut.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{shut.getsockname()[1]}"
        # Jobs start with `python`, which must be this one even where its environment is not activated.
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with environment(RAY_USAGE_STATS_REPORT_URL=nowhere, XDG_CACHE_HOME=str(caches), HF_HOME=weights, PATH=path):
            cluster = Cluster()
            try:
                ports = {"dashboard_port": free_port(), "dashboard_agent_listen_port": free_port()}
                with environment(HOME=home):
                    add_node(cluster, include_dashboard=job_server, dashboard_host="127.0.0.1", **ports | nodes[0])
                for node in nodes[1:]:
                    add_node(cluster, **node)
                yield cluster
            finally:
                cluster.shutdown()


@contextmanager
def s3_server(folder: Path) -> Iterator[str]:
    """SeaweedFS's `weed`, from the PATH. Yields a bucket's URI, and inside the block the environment leads there."""
    ports = {
        f"-{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    options = [f"{name}={port}" for name, port in ports.items()]
    line = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", *options]
    line += [f"-dir={folder}", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256", "-volume.max=64"]
    line += ["-volume.preStopSeconds=0", "-master.raftHashicorp"]
    access = environment(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{ports['-s3.port']}",
        AWS_ACCESS_KEY_ID="fairset",
        AWS_SECRET_ACCESS_KEY=secrets.token_hex(16),
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    with access, (folder / "log.txt").open("wb") as log, subprocess.Popen(line, cwd=folder, stderr=log) as server:
        try:
            s3fs.S3FileSystem.clear_instance_cache()
            for _ in range(120):
                with suppress(OSError), socket.create_connection(("127.0.0.1", ports["-s3.port"])):
                    break
                time.sleep(0.5)
            s3fs.S3FileSystem().mkdir("bucket")
            yield "s3://bucket"
        finally:
            server.kill()
