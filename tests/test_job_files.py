"""Job files, and the files in jobs/, actors/ and cluster/."""

import json
import re
from importlib.resources import files
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import ray
import yaml
from helpers import ROOT
from ray.serve.schema import ServeDeploySchema

import fairset.cli
from fairset.commands.app import COMMANDS
from fairset.jobs.job_file import job_text, read_job

SETTINGS = {name: settings for name, (settings, _) in COMMANDS.items()}
CLEAN = "command: dedup\ndataset: 사진\nout: s3://b/run\ngroup_by: 'v\\d+'\nflag_similar: true\nfail_on: [leaks]\n"


@pytest.fixture
def read(tmp_path):
    def job(text, *overrides):
        (tmp_path / "job.yaml").write_bytes(text.encode())
        return read_job(tmp_path / "job.yaml", list(overrides), SETTINGS)

    return job


@pytest.mark.parametrize("file", sorted(ROOT.glob("jobs/*.yaml")), ids=lambda file: file.name)
def test_each_job_file_loads_and_means_the_same_once_submitted(file, read, monkeypatch):
    monkeypatch.chdir(ROOT)
    command, settings = read_job(file, [], SETTINGS)
    assert command in file.stem
    assert read(job_text(command, settings)) == (command, settings)


@pytest.mark.parametrize("profile", ["sd15", "sdxl"])
def test_a_profile_gives_defaults_that_the_job_may_change(profile, monkeypatch):
    monkeypatch.chdir(ROOT)
    settings = read_job(
        Path("jobs/synth.yaml"), [f"include=actors/{profile}.yaml", "steps=4", "fid_weights=off"], SETTINGS
    )[1]
    assert (settings.size, settings.steps, settings.fid_weights) == ({"sd15": 512, "sdxl": 1024}[profile], 4, "off")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "---\n# A title\n\n" + CLEAN.replace(": ", ":   ").replace("\n", "  \n\n") + "test:\n",
        CLEAN.replace("command: dedup", "Command: Dedup").replace("group_by", "Group by").replace("flag_", "--flag-"),
        CLEAN.replace("true", "Yes").replace("[leaks]", "leaks"),
    ],
)
def test_ordinary_variants_give_the_clean_files_job(read, text):
    assert read(text) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "out: other\n", "Line 7 .* sets out a second time"),
        (CLEAN + "grup_by: x\n", "grup_by, which dedup does not have"),
        (CLEAN + "encoder: {a|b}\n", "Line 7 .* quotes"),
        (CLEAN.replace("dedup", "tidy"), "one of .*clean"),
        (CLEAN + "\tseed: 1\n", "not valid YAML"),
        (CLEAN + "seed: many\n", "seed: .*integer"),
        ("a: &a [x]\nb: [*a, *a]\n", "Line 2"),
        ("", "setting: value"),
    ],
)
def test_a_faulty_file_gets_a_message_that_names_the_cause(read, text, message):
    with pytest.raises(fairset.InputError, match=message):
        read(text)


def manifest(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


def test_the_launcher_file_fits_rays_schema():
    schema = json.loads(files("ray.autoscaler").joinpath("ray-schema.json").read_text())
    jsonschema.validate(launcher := manifest("launcher.yaml"), schema)
    assert launcher["available_node_types"]["gpu"]["min_workers"] == 0


@pytest.mark.parametrize(("name", "key"), [("rayjob.yaml", "rayClusterSpec"), ("rayservice.yaml", "rayClusterConfig")])
def test_the_pods_fit_kubernetes_schema_and_fall_under_the_network_policy(name, key):
    cluster, policy = manifest(name)["spec"][key], manifest("network-policy.yaml")
    kubernetes_validate.validate(policy, "1.33", strict=True)
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        kubernetes_validate.validate({"apiVersion": "v1", "kind": "Pod", **group["template"]}, "1.33", strict=True)
        assert group["template"]["metadata"]["labels"] == policy["spec"]["podSelector"]["matchLabels"]
    assert (cluster["authOptions"]["mode"], cluster["workerGroupSpecs"][0]["minReplicas"]) == ("token", 0)
    image_version = re.search(r"ray==([\d.]+)", (ROOT / "cluster/Dockerfile").read_text())[1]
    assert cluster["rayVersion"] == image_version == ray.__version__


def test_the_service_manifest_deploys_the_file_in_serve():
    deployed = yaml.safe_load(manifest("rayservice.yaml")["spec"]["serveConfigV2"])
    assert deployed.keys() == yaml.safe_load((ROOT / "serve/fairset.yaml").read_text()).keys()
    assert ServeDeploySchema.model_validate(deployed).grpc_options.port == 9000
