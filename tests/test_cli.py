import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import ray

from fairset.demo import write_road_scenes
from fairset.jobs.cluster import connected


def test_the_demo_survives_an_interrupt_and_finds_its_planted_errors(command, tmp_path):
    line = [sys.executable, "-m", "fairset", "demo", "--out", tmp_path / "run"]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as first:
        assert any("judging labels" in message for message in first.stderr)
        started = psutil.Process(first.pid).children(recursive=True)
        first.send_signal(signal.SIGTERM)
        first.stderr.read()
    alive = psutil.wait_procs(started, timeout=30)[1]
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert first.returncode != 0 and not (tmp_path / "run/summary.json").exists()

    resumed = command("demo", "--out", tmp_path / "run")
    assert resumed.returncode == 0, resumed.stderr
    assert "Round 1: training 3 folds: 0/0" in resumed.stderr
    assert all(re.match(r"[\w :'-]+: \d+/\d+", message) for message in resumed.stderr.splitlines())
    assert int(re.search(r"Found (\d+) of the 40 planted", resumed.stdout)[1]) >= 32
    assert str(tmp_path / "run/report.html") in resumed.stdout
    assert "6 leak across splits" in resumed.stdout and "Rejected 6: copy of an original" in resumed.stdout


def test_the_embedded_ray_stays_on_loopback_and_knows_that_it_is_local():
    with connected():
        processes = psutil.Process().children(recursive=True)
        sockets = [socket for process in processes for socket in process.net_connections("tcp")]
        head = next(process for process in processes if "gcs_server" in process.name())
        assert Path(head.environ()["HOME"], "ray_bootstrap_config.yaml").is_file()
        assert ray.get(ray.remote(lambda: Path.home()).remote()) == Path.home()
    assert sockets and all(socket.laddr.ip.endswith(("127.0.0.1", "::1")) for socket in sockets)


def test_inspect_loads_neither_ray_nor_torch(command, scenes):
    result = command("inspect", scenes, "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    found = json.loads(result.stdout)
    assert (found["format"], found["images"], list(found["classes"])[:2]) == ("coco", 120, ["car", "bus"])
    assert not re.search(r"\| +(ray|torch)$", result.stderr, re.M)


def test_convert_then_inspect(command, scenes, tmp_path):
    assert command("convert", scenes, "--to", "voc", "--out", tmp_path / "voc").returncode == 0
    assert command("inspect", tmp_path / "voc").stdout.startswith("voc: 120 images")


@pytest.fixture
def refused(command, tmp_path):
    def clean(dataset, *options, **keywords):
        result = command("clean", dataset, "--out", tmp_path / "run", "--quiet", *options, **keywords)
        assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
        return result.stderr

    return clean


def test_an_unknown_format_is_refused(refused, write):
    assert "Give COCO, YOLO" in refused(write({"notes.md": "hello"}))


def test_too_few_images_are_refused(refused, tmp_path):
    write_road_scenes(tmp_path / "few", images=10, errors=0)
    assert "Add images" in refused(tmp_path / "few")


def test_a_setting_out_of_range_is_refused(refused, scenes):
    assert "target" in refused(scenes, "--target", "95")


def test_a_folder_with_other_files_is_not_taken_over(refused, scenes, write):
    write({"thesis.tex": "x"}, "run")
    assert "not empty" in refused(scenes)


def test_weights_that_cannot_be_fetched_are_named(refused, scenes, tmp_path):
    message = refused(scenes, env={"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"})
    assert "could not be fetched" in message and "hf download" in message
