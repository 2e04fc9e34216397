"""The examples and links in the README and the manual."""

import re
import shlex
import shutil

import pytest
from helpers import ROOT, examples
from typer.main import get_command

from fairset.cli import app
from fairset.commands.app import COMMANDS
from fairset.jobs.job_file import read_job

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_each_command_line_is_one_that_fairset_takes(page):
    lines = [line for block in examples(page, "") for line in block.replace("\\\n", " ").splitlines()]
    for _, name, *words in (shlex.split(line, comments=True) for line in lines if line.startswith("fairset ")):
        values = get_command(app).commands[name].make_context(name, words).params
        if name in COMMANDS:
            settings = COMMANDS[name][0]
            assert settings.checked(**{key: values[key] for key in settings.model_fields if values[key] is not None})


@each_page
def test_each_option_that_is_named_exists(page):
    known = {
        flag for command in get_command(app).commands.values() for option in command.params for flag in option.opts
    }
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    assert page.name == "benchmarks.md" or set(re.findall(r"`(--[a-z][\w-]*)", prose)) <= known | {"--help"}


@each_page
def test_each_link_leads_somewhere(page):
    for file, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_job_file_loads(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    (file := tmp_path / "job.yaml").write_text(examples(ROOT / "docs/cluster.md", "yaml")[0])
    assert read_job(file, [], {name: settings for name, (settings, _) in COMMANDS.items()})[1].size == 1024


def test_the_python_examples_run(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(scenes, "scenes")
    for example in examples(ROOT / "docs/python.md", "python"):
        exec(example, {})
    assert (tmp_path / "runs/scenes-yolo/report.html").exists()
    shutil.copytree("runs/dedup", "runs/photos")
    image = next(tmp_path.glob("scenes/images/*")).read_bytes()
    exec(examples(ROOT / "docs/dedup.md", "python")[0], names := {"image_bytes": image, "other_bytes": image})
    assert names["match"].flagged
