"""One `fairset serve` with all three models, on real Ray Serve. The last tests replace its model and kill it."""

import asyncio
import io
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from helpers import contents, encoded, photo, read, rows
from local_cluster import free_port
from PIL import Image as Picture
from served import keep_calling, labelled_images, served, tiny_synth_run, wait_for

import fairset
from fairset.client import AsyncClient, Box, Client, Image, Label, LabelledImage, ServiceError
from fairset.data.schema import EDGES
from fairset.demo import write_road_scenes
from fairset.jobs.cluster import connected
from fairset.serve import limits, tokens
from fairset.v1 import fairset_pb2 as pb
from fairset.v1.fairset_pb2_grpc import FairsetStub

ROOT = Path(__file__).parents[1]
PROTECTED = encoded(photo(0))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    write_road_scenes(root / "scenes", images=64, errors=12, seed=3)
    (root / "originals").mkdir()
    for seed in range(28):
        photo(seed, (96, 64)).save(root / f"originals/{seed}.jpg")
    with connected():
        fairset.clean(root / "scenes", out=root / "clean", input_size=192, folds=2, rounds=1, quiet=True)
        tiny_synth_run(root / "originals", root / "synth")
    with fairset.open_index(root / "test") as index:
        index.add("protected", PROTECTED, "test")
    (root / "current").symlink_to(root / "clean")
    inputs = {name: contents(root / name) for name in ("clean", "synth", "test")}
    return SimpleNamespace(root=root, inputs=inputs, images=labelled_images(read(root / "scenes")))


@pytest.fixture(scope="module")
def service(runs):
    folders = [runs.root / name for name in ("current", "test", "synth")]
    options = ["--writable", runs.root / "uploads", "--max-replicas", 1, "--queue", 4, "--idle-seconds", 3]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(runs.root / "config"))
        patch.setenv("RAY_metrics_report_interval_ms", "1000")
        patch.delenv(tokens.VARIABLE, raising=False)
        with served(runs.root / "log", *folders, *options) as service:
            yield service


@pytest.fixture
def client(service):
    with Client(service.address) as client:
        yield client


def token():
    return tokens.read(tokens.default_file())


def get(service, path, **headers):
    connection = HTTPConnection("127.0.0.1", service.http_port, timeout=30)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_it_says_what_is_loaded_and_that_it_is_ready(service, client):
    described = client.describe()
    assert described.scoring.version.startswith("clean@") and described.scoring.judged_classes
    assert [(c.name, c.images, c.writable) for c in described.collections] == [("test", 1, False), ("uploads", 0, True)]
    assert described.generator.version.startswith("synth@")
    assert described.replicas == {"ingress": 1, "scoring": 1, "duplicates": 1, "generation": 0}
    with grpc.insecure_channel(service.address) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=30)
    assert (health.status, get(service, "/ready")[0]) == (health.SERVING, 200)


@pytest.mark.parametrize("metadata", [[], [("authorization", "Bearer not-the-right-token")]])
def test_every_call_needs_the_token(service, metadata):
    with grpc.insecure_channel(service.address) as channel:
        for method in pb.DESCRIPTOR.services_by_name["Fairset"].methods:
            request = getattr(pb, method.input_type.name)()
            call = getattr(FairsetStub(channel), method.name)
            with pytest.raises(grpc.RpcError) as failure:
                answer = call(iter([request]) if method.client_streaming else request, metadata=metadata, timeout=30)
                next(answer)
            assert failure.value.code() == grpc.StatusCode.UNAUTHENTICATED, method.name
            assert "Traceback" not in failure.value.details()
    assert get(service, "/metrics", **dict(metadata))[0] == 401


def test_an_image_of_the_run_gets_the_jobs_result(runs, client):
    results = list(client.score_all(runs.images))
    quality = {row["image"]: (row["quality"], row["flagged"]) for row in rows(runs.root / "clean", "images")}
    assert {r.run_image: (pytest.approx(r.quality, abs=1e-4), r.flagged) for r in results} == quality
    ours = sorted(
        (result.id, issue.kind, issue.fix.name, issue.probability, *(getattr(issue.fix.box, edge) for edge in EDGES))
        for result in results
        for issue in result.issues
        if issue.flagged
    )
    theirs = sorted(
        (row["image"], row["kind"], row["fix_label"] or "", row["probability"], *(row[f"fix_{e}"] or 0 for e in EDGES))
        for row in rows(runs.root / "clean", "issues")
        if row["flagged"]
    )
    assert len(ours) >= 5 and ours == [pytest.approx(issue, abs=1e-3) for issue in theirs]


def test_a_result_does_not_depend_on_its_company(runs, client):
    images = [*runs.images[:2], LabelledImage(content=PROTECTED)]
    alone = [client.score([image]).results[0] for image in images]
    assert list(client.score([b"junk", *images[::-1]]).results)[:0:-1] == alone


def test_a_resized_copy_is_known_as_the_image_that_was_trained_on(runs, client):
    copies = [encoded(Picture.open(io.BytesIO(image.content)).resize((352, 176))) for image in runs.images[:6]]
    results = client.score([*copies, PROTECTED], propose=True).results
    assert [result.run_image for result in results] == [image.id for image in runs.images[:6]] + [""]


def test_no_labels_means_missing_and_proposing_is_asked_for(runs, client):
    images = [image.content for image in runs.images[:8]]
    judged, proposed = client.score(images).results, client.score(images, propose=True).results
    given = sum(len(image.labels) for image in runs.images[:8])
    flagged = [issue for result in judged for issue in result.issues if issue.flagged]
    assert {issue.kind for issue in flagged} == {"missing"} and len(flagged) > 0.5 * given
    assert not any(result.proposals for result in judged)
    assert 0.7 * given < sum(len(result.proposals) for result in proposed) < 1.3 * given
    assert not any(result.issues or result.HasField("quality") for result in proposed)


def test_an_ignored_region_hides_its_objects_and_keeps_its_place(runs, client):
    image = runs.images[0]
    whole, corner = Label(ignore=True, box=Box(x2=384, y2=192)), Label(ignore=True, box=Box(x2=1, y2=1))
    stray = Label(name=image.labels[0].name, box=Box(x1=150, y1=2, x2=190, y2=30))
    sent = [LabelledImage(content=image.content, labels=labels) for labels in ([whole], [corner, *image.labels, stray])]
    hidden, shifted = client.score(sent).results
    assert (hidden.quality, list(hidden.issues)) == (1, [])
    assert [issue.label_index for issue in shifted.issues if issue.label == stray] == [len(image.labels) + 1]


def test_a_bad_image_fails_alone_and_names_its_field(runs, client):
    good = runs.images[0]
    name, box = good.labels[0].name, good.labels[0].box
    labelled = {
        "labels[0].name": [Label(name="unicorn", box=box)],
        "labels[1].box": [good.labels[0], Label(name=name, box=Box(x1=math.nan, x2=9, y2=9))],
        "labels[0].box": [Label(name=name, box=Box(x1=900, x2=990, y2=9))],
        "labels": [good.labels[0]] * (limits.LABELS_PER_IMAGE + 1),
    }
    unreadable = [b"", good.content[:999], encoded(Picture.new("L", (60_000, 1)), "PNG")]
    sent = [*(LabelledImage(content=good.content, labels=labels) for labels in labelled.values()), *unreadable, good]
    *failed, last = client.score(sent).results
    assert [(result.error.code, result.error.message.split(":")[0]) for result in failed] == [
        ("INVALID_ARGUMENT", f"images[{n}].{field}") for n, field in enumerate([*labelled, *["content"] * 3])
    ]
    assert last.HasField("quality") and not last.HasField("error")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda client: client.score([]), "INVALID_ARGUMENT: images"),
        (lambda client: client.check("test", [b""] * 65), "INVALID_ARGUMENT: images: expected 1 to 64, got 65"),
        (lambda client: list(client.check_all("../test", [b""])), "INVALID_ARGUMENT: collection"),
        (lambda client: client.remove("test", "protected"), "FAILED_PRECONDITION: collection"),
        (lambda client: list(client.generate(0)), "INVALID_ARGUMENT: count"),
    ],
)
def test_a_bad_request_names_its_field(client, call, message):
    with pytest.raises(ServiceError, match=f"^{message}"):
        call(client)


def test_a_message_above_the_limit_is_not_read(service):
    request = pb.ScoreImagesRequest(images=[LabelledImage(content=bytes(limits.MESSAGE_BYTES))])
    with grpc.insecure_channel(service.address) as channel, pytest.raises(grpc.RpcError, match="larger than max"):
        FairsetStub(channel).ScoreImages(request, timeout=30)


def test_overload_is_refused_and_passes(runs, service, client):
    async def flood():
        async with AsyncClient(service.address, retries=0) as impatient:
            calls = (impatient.score(runs.images[:4]) for _ in range(40))
            return await asyncio.gather(*calls, return_exceptions=True)

    codes = Counter(answer.code.name if isinstance(answer, ServiceError) else "OK" for answer in asyncio.run(flood()))
    assert set(codes) == {"OK", "RESOURCE_EXHAUSTED"}
    assert client.score(runs.images[:1]).results[0].HasField("quality")


def test_images_are_added_in_bulk_and_removed(service):
    images = [Image(id=str(n), content=encoded(photo(100 + n % 3), quality=95 - n)) for n in range(34)]

    async def ingest():
        async with AsyncClient(service.address) as client:
            added = [result.id async for result in client.check_all("uploads", images, add_if_new=True) if result.added]
            removed = await client.remove("uploads", "0", "never there")
            return added, removed.removed_ids, (await client.check("uploads", images[:2])).results

    added, removed, after = asyncio.run(ingest())
    assert (added, removed, [result.is_new for result in after]) == (["0", "1", "2"], ["0"], [True, False])


def test_cancelling_a_batch_stops_the_work(service, client):
    batch = client.generate(limits.GENERATED_PER_CALL)
    assert next(batch).png
    (replica,) = service.replicas("generation")
    batch.close()
    wait_for(lambda: replica.cpu_percent(0.5) < 15, 10)


def test_a_batch_has_images_then_a_summary_and_its_seed_repeats_it(client):
    *images, summary = client.generate(2, prompt="a {wet|dry} roof")
    assert sorted(image.prompt for image in images) == ["a dry roof", "a wet roof"]
    assert all(Picture.open(io.BytesIO(image.png)).format == "PNG" and image.similarity < 0.7 for image in images)
    assert (summary.requested, summary.accepted) == (2, 2)
    assert {check.name: check.status for check in summary.checks}["Planted copies"] == "passed"
    assert list(client.generate(2, seed=summary.seed, prompt="a {wet|dry} roof"))[:-1] == images
    with pytest.raises(ServiceError, match="INVALID_ARGUMENT: prompt: The braces"):
        list(client.generate(1, prompt="a {roof"))


STOCK_CLIENT = """
import json, sys, grpc
from fairset.v1 import fairset_pb2 as pb, fairset_pb2_grpc as rpc
assert pb.__file__.startswith(sys.path[0])
stub, image = rpc.FairsetStub(grpc.insecure_channel(sys.argv[1])), sys.stdin.buffer.read()
options = {"metadata": [("authorization", "Bearer " + open(sys.argv[2]).read().strip())], "timeout": 120}
scored = stub.ScoreImages(pb.ScoreImagesRequest(images=[{"content": image}]), **options)
checked = stub.CheckDuplicates(pb.CheckDuplicatesRequest(collection="test", images=[{"content": image}]), **options)
made = stub.GenerateBatch(pb.GenerateBatchRequest(count=1), **options)
kinds = [item.WhichOneof("item") for item in made]
print(json.dumps([scored.results[0].HasField("quality"), checked.results[0].matches[0].grade, kinds]))
"""


def test_stubs_made_from_the_contract_alone_use_all_three(service, tmp_path):
    outputs = [f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, "fairset/v1/fairset.proto"]
    subprocess.run(protoc, cwd=ROOT / "proto", check=True)
    (tmp_path / "fairset/__init__.py").touch()  # So that it hides our package.
    (tmp_path / "stock.py").write_text(STOCK_CLIENT)
    line = [sys.executable, tmp_path / "stock.py", service.address, tokens.default_file()]
    output = subprocess.run(line, input=PROTECTED, stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(output) == [True, "exact", ["image", "summary"]]


def needs(program):
    return pytest.mark.skipif(not shutil.which(program) and not os.environ.get("CI"), reason=f"no {program} on PATH")


@pytest.fixture
def example(runs, service, tmp_path):
    """Runs a page's code block, in a folder with a photo."""
    (tmp_path / "photo.jpg").write_bytes(runs.images[0].content)

    def run(page, language, *program):
        (code,) = re.findall(rf"```{language}\n(.+?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
        code = code.replace("127.0.0.1:9000", service.address).replace("~/.config", "$XDG_CONFIG_HOME")
        return subprocess.run([*program, code], cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout

    return run


def test_the_python_examples_run(example, tmp_path):
    printed = example("serve.md", "python", sys.executable, "-c")
    assert re.fullmatch(r"quality .*'missing'.*\nadded True\naccepted 2 .*\n", printed)
    assert len(list(tmp_path.glob("*.png"))) == 2
    assert example("grpc.md", "python", sys.executable, "-c") == "photo.jpg is a copy of photo-1\n"


@needs("grpcurl")
def test_grpcurl_uses_all_three(example):
    printed = example("serve.md", "sh", "sh", "-ec")
    printed = printed.lower().replace("_", "")  # Its versions spell the fields differently.
    assert all(field in printed for field in ('"judgedclasses"', '"missing"', '"isnew": true', '"png"', '"summary"'))


@needs("nginx")
def test_nginx_puts_tls_in_front(runs, service, tmp_path):
    openssl = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*openssl.split(), *subject], cwd=tmp_path, check=True, capture_output=True)
    port, config = free_port(), (ROOT / "serve/nginx.conf").read_text()
    config = config.replace("127.0.0.1:9000", service.address).replace("listen 9443", f"listen 127.0.0.1:{port}")
    (tmp_path / "nginx.conf").write_text(f"user root;\n{config}")  # As root it would want a group `nobody`.
    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            with Client(f"127.0.0.1:{port}", tls=tmp_path / "cert.pem") as client:
                large = encoded(photo(0).resize((1200, 900)), "BMP")
                assert [result.is_new for result in client.check_all("test", [large, PROTECTED])] == [False, False]
                assert client.score(runs.images[:1]).results[0].HasField("quality")
                assert list(client.generate(1))[-1].accepted == 1
            untrusting = Client(f"127.0.0.1:{port}", tls=True, retries=0)
            with untrusting, pytest.raises(ServiceError, match="UNAVAILABLE"):
                untrusting.describe()
        finally:
            nginx.terminate()


def test_prometheus_gets_our_counts_and_serves(service, client):
    client.check("test", [PROTECTED])
    wanted = ('outcome="duplicate"', "ray_fairset_calls_total", "ray_fairset_call_seconds", "ray_serve_batch")

    def has_all():
        status, text = get(service, "/metrics", authorization=f"Bearer {token()}")
        return status == 200 and all(name in text for name in wanted)

    assert wait_for(has_all, 30)


def test_generation_scales_back_to_zero(client):
    assert wait_for(lambda: client.describe().replicas["generation"] == 0, 60)


def test_a_new_model_is_rolled_out_and_no_request_fails(runs, service):
    shutil.copytree(runs.root / "clean", runs.root / "newer")
    (runs.root / "current").unlink()
    (runs.root / "current").symlink_to(runs.root / "newer")
    with Client(service.address, retries=0) as client:
        with keep_calling(lambda _: client.score(runs.images[:1]), pause=0.2) as answers:
            wait_for(lambda: answers)
            service.process.send_signal(signal.SIGUSR1)
            service.wait_until_it_says("Rolled out")
        answers.append(client.score(runs.images[:1]))
    assert [answer.model_version.split("@")[0] for answer in (answers[0], answers[-1])] == ["clean", "newer"]
    assert all(answer.results == answers[0].results for answer in answers)


def test_a_kill_loses_no_addition_and_leaves_the_inputs_as_they_were(runs, service, client):
    logs = {Path(file.path).parent for file in service.replicas("ingress")[0].open_files() if "/logs/" in file.path}
    assert client.check("uploads", [Image(id="last", content=encoded(photo(7)))], add_if_new=True).results[0].added
    service.kill()
    with fairset.open_index(runs.root / "uploads") as index:
        assert [match.id for match in index.query(encoded(photo(7)))] == ["last"]
    assert {name: contents(runs.root / name) for name in runs.inputs} == runs.inputs
    written = [service.log, *(file for folder in logs for file in folder.rglob("*") if file.is_file())]
    assert len(written) > 10 and not any(token().encode() in file.read_bytes() for file in written)
