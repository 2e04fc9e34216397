"""The service's parts that need no Ray, and the clients against a scripted server."""

import asyncio
import runpy
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
import yaml
from grpc import StatusCode
from helpers import contents, encoded, photo
from PIL import Image as Picture
from ray.serve.schema import ServeDeploySchema

import fairset
from fairset.client import AsyncClient, Client, Image, ServiceError
from fairset.jobs import pools
from fairset.jobs.settings.serve import AppSettings
from fairset.serve import app, limits, tokens
from fairset.serve.catalogue import Catalogue, Collection
from fairset.serve.duplicates import Collections
from fairset.serve.ingress import as_refusal
from fairset.serve.streams import AT_ONCE, answered_in_order
from fairset.v1 import fairset_pb2 as pb
from fairset.v1 import fairset_pb2_grpc

ROOT = Path(__file__).parents[1]
TOKEN = "a-token-of-the-tests"


@pytest.fixture(autouse=True)
def own_token(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv(tokens.VARIABLE, raising=False)


def test_the_generated_code_is_not_stale(tmp_path):
    fresh = runpy.run_path(str(ROOT / "proto/generate.py"))["generate"](tmp_path)
    kept = {file.name: file.read_text() for file in (ROOT / "src/fairset/v1").glob("*_pb2*.py*")}
    assert kept == {file.name: file.read_text() for file in fresh}, "Run `python proto/generate.py`."


def test_the_client_imports_neither_torch_nor_ray():
    program = "import sys, fairset.client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "grpc" in loaded and not {"torch", "ray"} & set(loaded)


@pytest.mark.parametrize("file", sorted((ROOT / "serve").glob("*.yaml")), ids=lambda file: file.name)
def test_each_config_file_starts_serve_as_the_command_does(file):
    config = ServeDeploySchema(**yaml.safe_load(file.read_text()))
    (application,) = config.applications
    assert (application.name, application.import_path) == (app.NAME, "fairset.serve.app:build")
    assert AppSettings.checked(**application.args).writable
    assert config.grpc_options.grpc_servicer_functions == app.SERVICERS
    assert config.controller_options.runtime_env == {"env_vars": app.SERVE_VARIABLES}


def test_the_token_is_made_once_for_its_owner_alone():
    digest, file = tokens.service_digest(None), tokens.default_file()
    assert (file.stat().st_mode & 0o777, list(file.parent.iterdir())) == (0o600, [file])
    assert tokens.service_digest(None) == digest
    assert tokens.authorises(f"bearer {file.read_text()}", digest)
    assert not any(tokens.authorises(header, digest) for header in ("", "Bearer", "Bearer é", f"Bearer {digest}"))
    file.chmod(0o644)
    with pytest.raises(fairset.InputError, match="chmod 600"):
        tokens.service_digest(None)


def test_a_token_may_be_saved_on_windows_but_not_be_short(tmp_path, monkeypatch):
    (file := tmp_path / "token").touch(0o600)
    file.write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n")
    assert tokens.service_digest(file) == tokens.digest(TOKEN)
    monkeypatch.setenv(tokens.VARIABLE, "secret")
    with pytest.raises(fairset.InputError, match="at least 16") as refusal:
        tokens.service_digest(None)
    assert "secret" not in str(refusal.value)


def test_the_stored_token_is_for_this_machine_only():
    tokens.service_digest(None)
    with pytest.raises(fairset.InputError, match="needs its token"):
        Client("ingest.invalid:9000")


def test_a_port_in_use_is_a_refusal_to_start(command, tmp_path):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as holder:
        result = command("serve", "--writable", tmp_path / "new", "--port", holder.getsockname()[1])
    assert result.returncode == 2 and "already in use. Choose another with --port" in result.stderr
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("runs", "writable", "message"),
    [
        ([], [], "Name a clean, dedup or synth run"),
        (["photos"], [], "no finished run"),
        ([], ["photos"], "holds no duplicate index"),
        (["clean"], [], "--predictions"),
        (["validate"], [], "Only clean, dedup and synth"),
        (["broken"], [], "can't be opened as a duplicate index"),
        ([], ["a/uploads", "b/uploads"], "Two collections are called uploads"),
        ([], ["memory://uploads"], "file system with locks"),
    ],
)
def test_what_cannot_be_served_is_refused_with_the_cause(write, monkeypatch, runs, writable, message):
    files = {"photos/a.jpg": (8, 8), "broken/index.sqlite": "not a database, though it is named as one"}
    for name in ("clean", "validate"):
        files |= {f"{name}/{file}.json": {"format": 1, "command": name} for file in ("run", "summary")}
    monkeypatch.chdir(folder := write(files))
    before = contents(folder)
    with pytest.raises(fairset.InputError, match=message):
        Catalogue.of(AppSettings(runs=runs, writable=writable))
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("gpus", "options", "expected"),
    [
        (0, {}, [(8, 0), (2, 0), (8, 0)]),
        (1, {}, [(1, 0.25)] * 3),
        (2, {}, [(1, 0.5)] * 3),
        (8, {}, [(3, 1), (3, 1), (2, 1)]),
        (0, {"gpus": 1, "max_replicas": 4}, [(4, 1)] * 3),
    ],
)
def test_every_model_finds_room_on_the_gpus(monkeypatch, gpus, options, expected):
    monkeypatch.setattr(pools, "working_nodes", lambda: [{"Resources": {"CPU": 16, "GPU": gpus}}])
    found = app.pools(AppSettings(**options), ["scoring", "generation", "duplicates"])
    assert [(pool.workers, pool.gpus) for pool in found.values()] == expected


def test_a_fault_of_ours_tells_the_caller_nothing_about_the_server():
    refusal = as_refusal(RuntimeError('Traceback: File "/srv/secret.py"'))
    assert refusal.code == StatusCode.UNKNOWN and "secret" not in refusal.message


@pytest.fixture(scope="module")
def collections(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collections")
    with fairset.open_index(folder / "test") as index:
        index.add("protected", encoded(photo(0)), "test")
    settings = AppSettings(runs=[str(folder / "test")], writable=[f"uploads={folder / 'new'}"])
    return Collections(Catalogue.of(settings).collections)


def asking(collection, *images, **options):
    return pb.CheckDuplicatesRequest(collection=collection, images=images, **options)


def test_requests_in_one_batch_get_their_own_answers(collections):
    copy, other = Image(id="copy", content=encoded(photo(0), quality=40)), Image(content=encoded(photo(1)))
    huge = Image(content=encoded(Picture.new("1", (9000, 9000)), "PNG"))
    cut, long = Image(content=copy.content[:900]), Image(id="x" * 1001, content=copy.content)
    first, unknown, second, protected = collections.check([
        asking("test", huge, copy, cut, long),
        asking("/etc/passwd", copy),
        asking("test", other),
        asking("test", other, add_if_new=True),
    ])  # fmt: skip
    assert [result.error.message.split(":")[0] for result in first.results] == [
        "images[0].content",
        "",
        "images[2].content",
        "images[3].id",
    ]
    assert "65,000,000 pixels" in first.results[0].error.message and not first.results[0].is_new
    (match,) = first.results[1].matches
    assert (match.id, match.split, match.flagged, first.results[1].is_new) == ("protected", "test", True, False)
    assert (unknown.code, unknown.message.split(":")[0]) == (StatusCode.INVALID_ARGUMENT, "collection")
    assert second.results[0].is_new and not second.results[0].added
    assert protected.code == StatusCode.FAILED_PRECONDITION
    assert collections.remove(pb.RemoveImagesRequest(collection="test", ids=["protected"])).code == protected.code


def test_a_retry_gets_the_first_answer_and_an_id_is_never_overwritten(collections):
    image, clash = Image(id="a", content=encoded(photo(2))), Image(id="a", content=encoded(photo(3)))
    request = asking("uploads", image, image, clash, add_if_new=True, retry_key="mine")
    first, again = collections.check([request, request])
    assert first == again
    assert [(r.is_new, r.added, r.error.code) for r in first.results] == [
        (True, True, ""),
        (False, False, ""),
        (False, False, "ALREADY_EXISTS"),
    ]
    removal = pb.RemoveImagesRequest(collection="uploads", ids=["a", "b"])
    assert [collections.remove(removal).removed_ids for _ in range(2)] == [["a"], []]


def test_a_node_without_the_folder_does_not_start_an_empty_collection(tmp_path):
    with pytest.raises(fairset.InputError, match="All nodes must share"):
        Collections({"uploads": Collection(tmp_path / "elsewhere", writable=True)})


@pytest.mark.parametrize(("alone", "most_at_once"), [(False, AT_ONCE), (True, 1)])
def test_a_stream_is_answered_in_order_up_to_its_first_failure(alone, most_at_once):
    working, peaks, answers = set(), [], []

    async def requests():
        for number in range(100):
            yield number

    async def answer(number):
        working.add(number)
        peaks.append(len(working))
        try:
            await asyncio.sleep(0.01 / (1 + number % 3))
            return 1 / (number - 9)
        finally:
            working.remove(number)

    async def read():
        with pytest.raises(ZeroDivisionError):
            async for result in answered_in_order(requests(), answer, lambda _: alone):
                answers.append(result)
        assert not working

    asyncio.run(read())
    assert (answers, max(peaks)) == ([1 / (number - 9) for number in range(9)], most_at_once)


class Scripted(fairset_pb2_grpc.FairsetServicer):
    """Fails with each of `failures` in turn, where None lets an answer pass."""

    def __init__(self):
        self.failures, self.seen = [], []

    def _step(self, request, context):
        self.seen.append(request)
        if self.failures and (code := self.failures.pop(0)):
            context.abort(code, "as scripted")

    def CheckDuplicates(self, request, context):
        self._step(request, context)
        return pb.CheckDuplicatesResponse(results=[pb.DuplicateCheck(id=image.id) for image in request.images])

    def CheckDuplicatesStream(self, requests, context):
        return (self.CheckDuplicates(request, context) for request in requests)

    def GenerateBatch(self, request, context):
        for seed in range(request.count):
            self._step(request, context)
            yield pb.GenerateBatchResponse(image=pb.GeneratedImage(seed=seed))

    def Describe(self, request, context):
        while context.is_active():
            time.sleep(0.01)
        return pb.DescribeResponse()


@pytest.fixture(params=["sync", "async"])
def scripted(request):
    """`call` runs a method of either client to its end."""
    script, server = Scripted(), grpc.server(ThreadPoolExecutor(4))
    fairset_pb2_grpc.add_FairsetServicer_to_server(script, server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"

    def sync(method, *arguments, **options):
        with Client(address, token=TOKEN, retries=2) as client:
            result = getattr(client, method)(*arguments, **options)
            return list(result) if hasattr(result, "__next__") else result

    async def awaited(method, *arguments, **options):
        async with AsyncClient(address, token=TOKEN, retries=2) as client:
            result = getattr(client, method)(*arguments, **options)
            return [item async for item in result] if hasattr(result, "__anext__") else await result

    server.start()
    call = sync if request.param == "sync" else lambda *given, **options: asyncio.run(awaited(*given, **options))
    yield SimpleNamespace(script=script, call=call)
    server.stop(None)


def test_a_client_retries_the_same_request_and_then_gives_up(scripted):
    scripted.script.failures = [StatusCode.UNAVAILABLE, StatusCode.RESOURCE_EXHAUSTED]
    assert scripted.call("check", "a", [Image(id="1")], add_if_new=True).results[0].id == "1"
    (key,) = {request.retry_key for request in scripted.script.seen}
    assert key and len(scripted.script.seen) == 3
    for failures in ([StatusCode.UNAVAILABLE] * 3, [StatusCode.INVALID_ARGUMENT]):
        scripted.script.failures = list(failures)
        with pytest.raises(ServiceError, match=f"{failures[0].name}: as scripted"):
            scripted.call("check", "a", [b""])
        assert not scripted.script.failures


def test_a_client_keeps_its_deadline(scripted):
    with pytest.raises(ServiceError, match="DEADLINE_EXCEEDED"):
        scripted.call("describe", timeout=0.1)


def test_a_broken_bulk_stream_goes_on_where_it_stopped(scripted):
    scripted.script.failures = [None, StatusCode.UNAVAILABLE, None, None, StatusCode.INTERNAL] * 2
    images = [Image(id=str(number)) for number in range(600)]
    images[70].content = bytes(limits.MESSAGE_BYTES)
    results = scripted.call("check_all", "a", iter(images))
    assert [result.id for result in results] == [image.id for image in images]
    assert [result.id for result in results if result.HasField("error")] == ["70"]
    assert scripted.script.seen[1] == scripted.script.seen[2]
    with pytest.raises(ServiceError, match="INVALID_ARGUMENT: images"):
        scripted.call("check", "a", [images[70]])


def test_generation_is_retried_only_before_its_first_image(scripted):
    scripted.script.failures = [StatusCode.UNAVAILABLE]
    assert [image.seed for image in scripted.call("generate", 2)] == [0, 1]
    scripted.script.failures = [None, StatusCode.UNAVAILABLE]
    with pytest.raises(ServiceError, match="UNAVAILABLE"):
        scripted.call("generate", 2)
