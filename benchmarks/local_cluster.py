"""Several Ray nodes with a job server, and an S3 server, on loopback. The tests use them too."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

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
        with environment(RAY_USAGE_STATS_REPORT_URL=nowhere, XDG_CACHE_HOME=str(caches), HF_HOME=weights):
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
