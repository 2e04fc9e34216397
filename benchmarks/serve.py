"""`fairset serve` under load on loopback: speed, overload, a killed replica, and autoscaling."""

import asyncio
import io
import json
import multiprocessing
import os
import secrets
import sqlite3
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from dedup import quarters
from measure import FAIRSET, options, ratio, report, report_machine, timed
from PIL import Image as Picture
from serve_load import CLIENTS, flood, median_ms, rate_between, requests_per_second, seconds_of
from served import Service, keep_calling, labelled_images, served, tiny_synth_run, wait_for

from fairset.client import Client, Image, LabelledImage
from fairset.data.formats import read_dataset
from fairset.jobs import stages
from fairset.jobs.cluster import connected, environment
from fairset.jobs.pools import Pool
from fairset.jobs.settings.clean import CleanSettings
from fairset.serve.catalogue import Collection, Run
from fairset.serve.connection import check_request, score_request

# Images in a request: singly, and as a bulk client sends them.
LOADS = {"scoring": ("scoring", 1), "duplicates": ("duplicates", 1), "duplicates in bulk": ("duplicates", 32)}
LATENCY_CALLS = {"scoring": 40, "duplicates": 200}
SCORED_PHOTOS, COMPARED_PHOTOS, SHARD = 240, 100, 8
OVERLOAD, OVERLOAD_SECONDS = 10, 60
TIMES_PLAIN, SHARE_OF_BATCH, EMPTY_CALLS = 2, 0.75, 2


@dataclass(frozen=True)
class Inputs:
    run: Path
    index: Path
    labelled: list[LabelledImage]
    photos: list[bytes]

    def ask(self, client, model: str, number: int, images: int = 1):
        """With either client."""
        pool = self.labelled if model == "scoring" else self.photos
        chosen = [pool[(number * images + n) % len(pool)] for n in range(images)]
        return client.score(chosen) if model == "scoring" else client.check("photos", chosen)


def images_of(run: Path) -> list[LabelledImage]:
    settings = CleanSettings(**json.loads((run / "run.json").read_bytes())["settings"] | {"out": run})
    return labelled_images(read_dataset(settings.source()))


def prepare(data: Path, out: Path, run: Path | None) -> Inputs:
    if not run:
        run = out / "clean"
        timed([*FAIRSET, "clean", data / "hardhat", "--out", run, "--rounds", 1, "--quiet"])
    labelled = images_of(run)[:SCORED_PHOTOS]
    for image in labelled:  # New files, which the service can't know by their digest.
        Picture.open(io.BytesIO(image.content)).save(buffer := io.BytesIO(), "JPEG", quality=90)
        image.content = buffer.getvalue()
    if not (out / "queries").exists():
        quarters(data, out / "photos", 10_000)
        (out / "queries").mkdir()
        for number in range(0, 10_000, 10):
            (out / f"photos/{number}.jpg").rename(out / f"queries/{number}.jpg")
    timed([*FAIRSET, "dedup", out / "photos", "--out", out / "dedup", "--link-images", "--quiet"], out / "cache")
    photos = [file.read_bytes() for file in sorted((out / "queries").iterdir())]
    return Inputs(run.resolve(), (out / "dedup/index").resolve(), labelled, photos)


@cache
def local_model(model: str, folder: Path):
    import cv2

    from fairset.serve.duplicates import Collections
    from fairset.serve.scoring import Scorer

    cv2.setNumThreads(1)
    if model == "scoring":
        scorer = Scorer(Run.at(folder))
        return lambda images: scorer.score(score_request(images, False))
    collections = Collections({"photos": Collection(folder, False)})
    return lambda images: collections.check([check_request("photos", images, False)])


def model_seconds(model: str, folder: Path, images: list) -> float:
    return seconds_of(local_model(model, folder), images)


class ScoreShard:
    """A job's work on each image, on a job's workers."""

    def __init__(self, run: Path) -> None:
        from fairset.serve.scoring import Scorer

        self.scorer = Scorer(Run.at(run))
        self.scorer.run_images.recognise = lambda glimpse: None  # A job knows each image's fold.

    def __call__(self, batch: pa.Table) -> pa.Table:
        self.scorer.score(score_request(map(LabelledImage.FromString, batch["image"].to_pylist()), False))
        return batch.select(["row"]).append_column("finished", pa.repeat(time.time(), len(batch)))


def batch_rates(inputs: Inputs) -> tuple[dict[str, float], dict[str, str]]:
    """Images per second, and the environment of a worker."""
    table = pa.table({"row": range(SCORED_PHOTOS), "image": [image.SerializeToString() for image in inputs.labelled]})
    with connected():
        pool = Pool.of_cluster()
        finished = stages.through(table, SHARD, lambda _: None, ScoreShard, inputs.run)["finished"].to_pylist()
    warm = sorted(finished)[2 * SHARD * pool.workers : -SHARD * pool.workers]
    job = json.loads((inputs.index.parent / "summary.json").read_bytes())
    searching = sum(took for stage, took in job["seconds"].items() if stage not in ("total", "Writing the results"))
    rates = {"scoring": rate_between(warm), "duplicates": job["images"] / searching}
    report("dedup job", {"images": job["images"], "seconds": job["seconds"]})
    return rates, pool.options()["runtime_env"]["env_vars"]


def throughput(client: Client, inputs: Inputs, load: str, seconds: float) -> float:
    model, images = LOADS[load]
    return images * requests_per_second(lambda number: inputs.ask(client, model, number, images), seconds)


def report_throughput(name: str, ours: float, theirs: float, target: float) -> None:
    report(name, {"images_per_second": round(ours, 1), "theirs": round(theirs, 1)} | ratio(ours / theirs, target))


def plain(inputs: Inputs, out: Path, seconds: float) -> tuple[dict[str, float], float]:
    program = (Path(__file__).with_name("serve_plain.py"),)
    with served(out / "plain.log", inputs.run, inputs.index, program=program) as service:
        client = Client(service.address, timeout=300)
        rates = {load: throughput(client, inputs, load, seconds) for load in LOADS}
        return rates, median_ms([seconds_of(client.describe) for _ in range(300)])


def latency(client: Client, inputs: Inputs, variables: dict[str, str], empty_ms: float) -> None:
    """The model runs by turns in a process like a replica's and behind the service, on the same images."""
    with environment(**variables), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        for model, folder, images in (
            ("scoring", inputs.run, inputs.labelled),
            ("duplicates", inputs.index, inputs.photos),
        ):
            alone, behind = [], []
            for number in range(LATENCY_CALLS[model]):
                alone.append(worker.submit(model_seconds, model, folder, [images[number]]).result())
                behind.append(seconds_of(inputs.ask, client, model, number))
            figures = {"median_ms": median_ms(behind), "model_ms": median_ms(alone), "empty_call_ms": empty_ms}
            allowed = figures["model_ms"] + EMPTY_CALLS * empty_ms
            report(f"latency of {model}", figures | ratio(allowed / figures["median_ms"], 1))


def agreement(client: Client, run: Path) -> None:
    """The run's own files and labels, beside what the job made of them."""
    job = {row["image"]: row for row in pq.read_table(run / "images.parquet").to_pylist()}
    results = list(client.score_all(images_of(run)[:COMPARED_PHOTOS]))
    figures = {
        "images": len(results),
        "largest_difference_in_quality": max(abs(result.quality - job[result.id]["quality"]) for result in results),
        "flagged_otherwise": sum(result.flagged != job[result.id]["flagged"] for result in results),
    }
    report("agreement with the job", figures)


def scale_up(client: Client, inputs: Inputs, model: str, replicas: int) -> None:
    started = time.monotonic()
    with keep_calling(lambda number: inputs.ask(client, model, number), CLIENTS):
        wait_for(lambda: client.describe().replicas[model] >= replicas, every=1)
    report(f"autoscaling of {model}", {"replicas": replicas, "seconds": round(time.monotonic() - started)})


def overload(service: Service, client: Client, inputs: Inputs, load: str, capacity: float, seconds: float) -> None:
    model, images = LOADS[load]

    def one_client_ms() -> float:
        return median_ms([seconds_of(inputs.ask, client, model, number, images) for number in range(15)])

    before, offered = one_client_ms(), OVERLOAD * capacity / images
    figures = asyncio.run(flood(service, lambda c, n: inputs.ask(c, model, n, images), offered, OVERLOAD_SECONDS))
    figures["one_client_ms"] = {"before": before, "after": one_client_ms()}
    figures["images_per_second"] = {
        "before": round(capacity, 1),
        "after": round(throughput(client, inputs, load, seconds), 1),
    }
    report(f"overload of {load}", figures)


def kill(service: Service, client: Client, inputs: Inputs, uploads: Path) -> None:
    """Two clients offer each photo, under different ids, while others score images whose results are known."""
    expected = [inputs.ask(client, "scoring", number).results for number in range(8)]

    def score(number: int) -> bool:
        return inputs.ask(client, "scoring", number % 8).results == expected[number % 8]

    def add(number: int):
        image = Image(id=str(number), content=inputs.photos[number // 2 % len(inputs.photos)])
        return client.check("uploads", [image], add_if_new=True).results[0]

    with keep_calling(score, CLIENTS // 2) as scores, keep_calling(add, CLIENTS // 2) as offers:
        for deployment in ("duplicates", "scoring", "ingress"):
            time.sleep(4)
            service.replicas(deployment)[0].kill()
        answered = len(offers)
        wait_for(lambda: len(offers) > answered + 100)
    added = [int(offer.id) for offer in offers if offer.added]
    stored = {int(id) for (id,) in sqlite3.connect(uploads / "index.sqlite").execute("SELECT id FROM images")}
    told_new = Counter(number // 2 % len(inputs.photos) for number in added)
    figures = {
        "scores": len(scores),
        "wrong_scores": scores.count(False),
        "offers": len(offers),
        "failed_offers": sum(offer.HasField("error") for offer in offers),
        "acknowledged": len(added),
        "lost": len(set(added) - stored),
        "stored_but_not_told": len(stored - set(added)),
        "photos_new_twice": sum(count > 1 for count in told_new.values()),
    }
    report("replicas killed under load", figures)


def autoscaling(data: Path, out: Path, generator: Path | None) -> None:
    if not generator:
        generator = tiny_synth_run(quarters(data, out / "originals", 40), out / "synth")
    with served(out / "generation.log", generator, "--max-replicas", 2, "--idle-seconds", 5) as service:
        client, seen, started = Client(service.address), [], time.monotonic()

        def replicas() -> int:
            seen.append((client.describe().replicas["generation"], round(time.monotonic() - started)))
            return seen[-1][0]

        replicas()
        with keep_calling(lambda seed: list(client.generate(2, seed=seed))[-1], 4) as summaries:
            wait_for(lambda: replicas() == 2 and summaries, every=1)
        ended = round(time.monotonic() - started)
        wait_for(lambda: replicas() == 0, every=1)
    changes = [next(moments) for _, moments in groupby(seen, lambda moment: moment[0])]
    report(
        "autoscaling of generation", {"replicas_and_second": changes, "load_ended": ended, "batches": len(summaries)}
    )


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--parts", nargs="+", default=["speed", "overload", "kill", "autoscaling"])
    parser.add_argument("--run", type=Path, help="a clean run; by default one is made of hardhat")
    parser.add_argument("--generator", type=Path, help="a synth run; by default one is made with a tiny model")
    parser.add_argument("--seconds", type=float, default=12, help="for each throughput")
    arguments = parser.parse_args()
    out, parts, seconds = arguments.out, set(arguments.parts), arguments.seconds
    out.mkdir(parents=True, exist_ok=True)
    os.environ["FAIRSET_TOKEN"] = secrets.token_hex(32)
    report_machine()
    if "autoscaling" in parts:
        autoscaling(arguments.data, out, arguments.generator)
    if not parts - {"autoscaling"}:
        return
    inputs, uploads = prepare(arguments.data, out, arguments.run), out / f"uploads-{secrets.token_hex(4)}"
    if "speed" in parts:
        batch, variables = batch_rates(inputs)
        baseline, empty_ms = plain(inputs, out, seconds)
    folders = [inputs.run, f"photos={inputs.index}", "--writable", f"uploads={uploads}"]
    with served(out / "serve.log", *folders, "--max-replicas", 2, "--idle-seconds", 3600) as service:
        client, rates = Client(service.address), {}
        if "speed" in parts:
            latency(client, inputs, variables, empty_ms)
        for model in ("scoring", "duplicates"):
            scale_up(client, inputs, model, 2)
        if "speed" in parts:
            agreement(client, inputs.run)
        for load, (model, _) in LOADS.items():
            rates[load] = throughput(client, inputs, load, seconds)
            if "speed" in parts:
                report_throughput(f"{load} against plain Serve", rates[load], baseline[load], TIMES_PLAIN)
                report_throughput(f"{load} against the batch job", rates[load], batch[model], SHARE_OF_BATCH)
        for load in ("scoring", "duplicates in bulk") if "overload" in parts else ():
            overload(service, client, inputs, load, rates[load], seconds)
        if "kill" in parts:
            kill(service, client, inputs, uploads)


if __name__ == "__main__":
    main()
