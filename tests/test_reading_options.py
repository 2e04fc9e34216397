"""The options that say how a data set is read reach every command, from every interface."""

import json

import pytest
from samples import BUS, CAR, EXAMPLES, sample
from test_untidy_input import saved

import fairset.cli  # noqa: F401 (registers the commands)
from fairset.commands.app import COMMANDS
from fairset.jobs.job_file import job_text, read_job

SETTINGS = {name: settings for name, (settings, _) in COMMANDS.items()}
REST = {
    "inspect": "",
    "convert": "to: coco\nout: o",
    "clean": "out: o",
    "dedup": "out: o",
    "validate": "out: o\nreal: r",
    "synth": "out: o\nprompt: p\ncount: 1",
}
OPTIONS = """
dataset: labels
images: photos
encoding: CP949
Class map:
  차량: [승용차, no]
  7: ignore
field_map: {objects: annotation, class: class, box: [a, b, c, d]}
"""


def test_every_command_that_takes_a_data_set_is_tried():
    assert {name for name, settings in SETTINGS.items() if next(iter(settings.model_fields)) == "dataset"} == set(REST)


@pytest.mark.parametrize("command", REST)
def test_a_job_file_holds_them_and_keeps_them_when_it_is_submitted(write, command):
    folder = write({"job.yaml": f"command: {command}{OPTIONS}{REST[command]}"})
    _, settings = read_job(folder / "job.yaml", [], SETTINGS)
    source = settings.source()
    assert (source.images.name, source.encoding) == ("photos", "cp949")
    assert source.class_map == {"승용차": "차량", "no": "차량", "7": None}
    assert source.field_map == {"objects": "annotation", "class": "class", "box": "a,b,c,d"}
    write({"sent.yaml": job_text(command, settings)})
    assert read_job(folder / "sent.yaml", [], SETTINGS)[1] == settings
    assert SETTINGS[command].checked(**dict(settings)) == settings


def test_the_command_line_takes_them(write, command):
    files = saved(sample("json", [("승용차", *CAR[1:]), BUS]), lambda text: text.encode("cp949"))
    images, mapping = write({"a.jpg": files.pop("images/a.jpg")}, "photos"), EXAMPLES / "aihub_traffic_lights.yaml"
    options = ["--images", images, "--encoding", "cp949", "--field-map", mapping]
    done = command("inspect", write(files), *options, "--class-map", "승용차: car, bus: ignore", "--json")
    assert json.loads(done.stdout)["classes"] == {"car": {"boxes": 1, "images": 1}}
