"""`serve deploy` on two nodes, with a replica of the duplicate index on each."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import yaml
from helpers import encoded, photo
from local_cluster import free_port, local_cluster
from served import keep_calling, replicas_under, wait_for

import fairset
from fairset.client import Client, Image, ServiceError
from fairset.serve import tokens


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("deployed"), free_port()
    config = yaml.safe_load((Path(__file__).parents[1] / "serve/duplicates.yaml").read_text())
    config["applications"][0]["args"] |= {"writable": [str(folder / "uploads")], "gpus": 1, "max_replicas": 2}
    config["grpc_options"]["port"], config["http_options"] = port, {"host": "127.0.0.1", "port": free_port()}
    config["proxy_location"] = "HeadOnly"  # The nodes share one machine's ports.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(folder))
        patch.delenv(tokens.VARIABLE, raising=False)
        with local_cluster([{"num_cpus": 1, "num_gpus": 1}] * 2) as cluster:

            def deploy(**changes):
                config["applications"][0]["args"] |= changes
                (file := folder / "serve.yaml").write_text(yaml.safe_dump(config))
                serve = Path(sys.executable).with_name("serve")
                subprocess.run([serve, "deploy", "-a", f"http://{cluster.webui_url}", file], check=True)

            deploy()
            wait_for(tokens.default_file().exists)
            with Client(f"127.0.0.1:{port}", timeout=180, retries=100) as client:
                wait_for(lambda: client.describe().replicas["duplicates"] == 2)
                yield SimpleNamespace(client=client, port=port, folder=folder / "uploads", deploy=deploy)


def test_each_replica_has_a_gpu_of_its_own(deployed):
    replicas = replicas_under(psutil.Process(), "duplicates")
    assert len({replica.ppid() for replica in replicas}) == len(replicas) == 2


def test_what_was_not_asked_for_is_not_served(deployed):
    with pytest.raises(ServiceError, match="UNIMPLEMENTED: This service was started without scoring"):
        deployed.client.score([b""])


def test_of_clients_that_send_one_picture_at_once_just_one_is_told_new(deployed):
    def send(copy):
        return deployed.client.check("uploads", [copy], add_if_new=True).results[0]

    with ThreadPoolExecutor(8) as clients:
        for seed in range(6):
            results = list(clients.map(send, [encoded(photo(seed), quality=60 + n // 2) for n in range(8)]))
            (winner,) = [result for result in results if result.is_new]
            assert {match.id for result in results for match in result.matches if match.flagged} == {winner.id}


def test_deploying_again_with_every_gpu_taken_fails_no_request(deployed):
    old = replicas_under(psutil.Process(), "duplicates")
    with Client(f"127.0.0.1:{deployed.port}", retries=0) as client:
        with keep_calling(lambda _: client.check("uploads", [encoded(photo(0))]), pause=0.1) as answers:
            deployed.deploy(runs=[f"frozen={deployed.folder}"])
            wait_for(lambda: not any(map(psutil.Process.is_running, old)))
            wait_for(lambda: client.describe().replicas["duplicates"] == 2)
        assert [collection.name for collection in client.describe().collections] == ["frozen", "uploads"]
    assert not any(answer.results[0].is_new for answer in answers)


def wait_for_more(answers):
    wanted = len(answers) + 8
    wait_for(lambda: len(answers) > wanted, 60)


def test_a_replica_killed_under_load_gives_no_wrong_answer_and_loses_no_addition(deployed):
    def add(number):
        image = Image(id=f"load {number}", content=encoded(photo(100 + number)))
        return deployed.client.check("uploads", [image], add_if_new=True).results[0]

    with keep_calling(add, clients=4) as answers:
        for deployment in ("duplicates", "ingress"):
            wait_for_more(answers)
            replicas_under(psutil.Process(), deployment)[0].kill()
        wait_for_more(answers)
    assert all(answer.added for answer in answers)
    with fairset.open_index(deployed.folder) as index:
        assert len(index.remove_all(answer.id for answer in answers)) == len(answers)
