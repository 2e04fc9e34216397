import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import chromium
from PIL import Image
from review_runs import make_runs

from fairset.demo import write_road_scenes
from fairset.jobs.cluster import connected


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Features go to a folder of the tests' own, while downloaded weights stay where they are."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(home / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="module")
def ray_running():
    with connected():
        yield


@pytest.fixture(scope="session")
def command():
    def run(*arguments, env=None):
        line = [sys.executable, "-m", "fairset", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, env=os.environ | (env or {}), timeout=600)

    return run


@pytest.fixture
def write(tmp_path):
    """Writes files under one folder: a size makes an image, a dict or list JSON, and the rest is taken as it is."""

    def files(contents, folder="set"):
        for name, content in contents.items():
            path = tmp_path / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, tuple):
                Image.effect_noise(content, 40).convert("RGB").save(path)
            elif isinstance(content, dict | list):
                path.write_text(json.dumps(content))
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / folder

    return files


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Drawn road scenes with right labels. Tests copy it before they change it."""
    folder = tmp_path_factory.mktemp("scenes")
    write_road_scenes(folder, images=120, errors=0, seed=1)
    return folder


@pytest.fixture(scope="session")
def runs(tmp_path_factory, own_cache):
    return make_runs(tmp_path_factory.mktemp("runs"))


@pytest.fixture
def run_of(runs, tmp_path):
    """A copy of a finished clean, dedup or validate run, to make decisions on."""
    return lambda kind, name="run": shutil.copytree(runs / kind / "run", tmp_path / name)


@pytest.fixture
def open_page():
    """Opens a file in Chromium, and fails the test if the page fetches anything or logs an error."""
    trouble = []
    with chromium() as browser:

        def open_file(path):
            page = browser.new_context(offline=True).new_page()
            page.on("console", lambda message: trouble.append(message.text))
            page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
            page.goto(path.as_uri())
            return page

        yield open_file
    assert trouble == []
