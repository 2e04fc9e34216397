"""A killed driver and a full disk, on the embedded Ray."""

import shutil
import subprocess
import sys

import psutil
import pytest
from helpers import rows, table_of_tiles, wait_until

import fairset
from fairset.data import storage
from fairset.jobs.cluster import connected


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    storage.write_table(file := tmp_path_factory.mktemp("tiles") / "train.parquet", table_of_tiles(1200))
    return file


@pytest.fixture(scope="module")
def killed(tiles, tmp_path_factory):
    run = tmp_path_factory.mktemp("killed")
    with psutil.Popen([sys.executable, "-m", "fairset", "dedup", tiles, "--out", run, "--address=local"]) as driver:
        wait_until(lambda: len(list(run.glob("work/thumbnails/*.arrow"))) >= 3)
        started = driver.children(recursive=True)
        driver.kill()
    return run, started


@pytest.fixture(scope="module")
def undisturbed(tiles, killed, tmp_path_factory):
    with connected():
        fairset.dedup(tiles, out=(run := tmp_path_factory.mktemp("calm")), cache_gb=0, quiet=True)
        yield rows(run, "images"), rows(run, "pairs")


def test_a_killed_driver_leaves_no_process_and_no_finished_run(killed):
    run, started = killed
    alive = psutil.wait_procs(started, timeout=10)[1]
    assert len(started) > 5 and [p.cmdline() for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []
    assert not (run / "summary.json").exists()


def test_the_killed_run_resumes_without_redoing_a_shard(tiles, killed, undisturbed, tmp_path, monkeypatch):
    run = killed[0]
    done = {file: file.stat().st_ino for file in run.glob("work/thumbnails/*.arrow")}
    monkeypatch.setattr(storage, "remove", lambda path: None)  # To see the work folder afterwards.
    fairset.dedup(tiles, out=run, cache_gb=0, quiet=True)
    assert (rows(run, "images"), rows(run, "pairs")) == undisturbed
    assert 3 <= len(done) < len(list(run.glob("work/thumbnails/*.arrow")))
    assert {file: file.stat().st_ino for file in done} == done


@pytest.fixture
def small_disk(tmp_path):
    if (
        not shutil.which("mount")
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", tmp_path]).returncode
    ):
        pytest.skip("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_is_named_and_the_run_resumes_once_there_is_room(tiles, undisturbed, small_disk):
    with pytest.raises(OSError, match="No space left") as failure:
        fairset.dedup(tiles, out=small_disk / "run", quiet=True)
    assert "Traceback" not in str(failure.value) and not (small_disk / "run/summary.json").exists()
    subprocess.run(["mount", "-o", "remount,size=64m", small_disk], check=True)
    fairset.dedup(tiles, out=small_disk / "run", quiet=True)
    assert (rows(small_disk / "run", "images"), rows(small_disk / "run", "pairs")) == undisturbed
