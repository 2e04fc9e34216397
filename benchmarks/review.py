"""How soon `fairset review` starts, and how soon Chromium shows the next item of a queue of 100,000."""

import json
import re
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import FAIRSET, options, report
from PIL import Image
from playwright.sync_api import Browser, sync_playwright

from fairset.review.run import Run
from fairset.review.session import Review
from fairset.review.store import INSERT

FRAME, FRAMES = (1920, 1080), 100
# From the key's own time stamp until the frame with the next item has been painted.
STOPWATCH = """addEventListener("keydown", ({ timeStamp }) => {
  const main = document.querySelector("main");
  window.shown = new Promise((resolve) => new MutationObserver((_, observer) => {
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - timeStamp)));
  }).observe(main, { attributeFilter: ["data-position"] }));
}, true)"""


def write_frames(data: Path, folder: Path) -> None:
    """Site photos at the size of driving frames, and predictions that lie near their labels."""
    coco, rng, results = json.loads((data / "hardhat.coco.json").read_bytes()), np.random.default_rng(0), []
    photos, images = {file.name: file for file in (data / "hardhat/images").iterdir()}, coco["images"][:FRAMES]
    scales = {image["id"]: np.tile(np.divide(FRAME, (image["width"], image["height"])), 2) for image in images}
    labels = [label for label in coco["annotations"] if label["image_id"] in scales]
    (folder / "set").mkdir(parents=True)
    for image in images:
        photo = Image.open(photos[Path(image["file_name"]).name]).convert("RGB")
        image |= {"file_name": f"{image['id']}.jpg", "width": FRAME[0], "height": FRAME[1]}
        photo.resize(FRAME).save(folder / "set" / image["file_name"], quality=92)
    for label in labels:
        label["bbox"] = (label["bbox"] * scales[label["image_id"]]).tolist()
        results.append(label | {"bbox": list(label["bbox"] + rng.normal(0, 2, 4)), "score": rng.uniform(0.6, 1)})
    (folder / "set/labels.json").write_text(json.dumps(coco | {"images": images, "annotations": labels}))
    (folder / "results.json").write_text(json.dumps(results))


def repeated(table: pa.Table, times: int, *names: str) -> pa.Table:
    """The same rows again and again, under other names."""
    whole = pa.concat_tables([table] * times)
    for name in names:
        values = [f"{n}/{value}" for n in range(times) for value in table[name].to_pylist()]
        whole = whole.set_column(whole.schema.get_field_index(name), name, pa.array(values))
    return whole


def enlarge(small: Path, run: Path, items: int) -> None:
    """A real run's tables, repeated until its queue has so many items."""
    shutil.copytree(small, run)
    tables = {file.stem: pq.read_table(file) for file in run.glob("*.parquet")}
    if "issues" in tables:
        times = -(-items // len(tables["issues"]))
        issues = repeated(tables["issues"], times, "id", "image").slice(0, items)
        large = {name: repeated(tables[name], times, "image") for name in ("images", "labels")}
        large["issues"] = issues.drop_columns("flagged").append_column("flagged", pa.repeat(True, items))
    else:
        large = {"pairs": repeated(tables["pairs"], -(-items // len(tables["pairs"])), "image").slice(0, items)}
    for name, table in large.items():
        pq.write_table(table, run / f"{name}.parquet")


def answer_first(run: Path, count: int) -> None:
    """As the rater would have, but in one transaction."""
    review = Review(Run(run), writable=True)
    flow = next(iter(review.flows.values()))
    keys, answers = flow.keys[:count].to_pylist(), flow.choices[:2]
    with closing(sqlite3.connect(review.store.file)) as database, database:
        rows = ((str(n), flow.name, key, "rater", answers[n % 2], "null", f"2000 {n:09}") for n, key in enumerate(keys))
        database.executemany(INSERT, rows)


def review(browser: Browser, run: Path, key: str, presses: int) -> dict:
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.add_init_script(f"sessionStorage.rater = 'rater'; {STOPWATCH}")
        page, started = context.new_page(), time.monotonic()
        with subprocess.Popen([*FAIRSET, "review", run], stdout=subprocess.PIPE, text=True) as server:
            try:
                link = next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))
                figures = {"link_seconds": round(time.monotonic() - started, 2)}
                page.goto(link)
                page.wait_for_selector("main[data-position]")
                figures["first_item_seconds"] = round(time.monotonic() - started, 2)
                for name, pause in (("next_item_ms", 0.4), ("without_a_pause_ms", 0)):
                    times = []
                    for _ in range(presses):
                        time.sleep(pause)
                        page.keyboard.press(key)
                        times.append(page.evaluate("shown"))
                    quantiles = np.quantile(times, [0.5, 0.95, 1]).round().tolist()
                    figures[name] = dict(zip(("median", "p95", "worst"), quantiles, strict=True))
                assert not any(page.locator(".problem").all_inner_texts()), "a picture was not shown"
                return figures | {"counter": page.inner_text("#count")}
            finally:
                server.kill()


if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--presses", type=int, default=40)
    arguments = parser.parse_args()
    out, jobs = arguments.out, {"clean": ["--predictions", arguments.out / "results.json"], "dedup": []}
    if not (out / "set").exists():
        write_frames(arguments.data, out)
    for job, more in jobs.items():
        if not (out / job / "summary.json").exists():
            line = [*FAIRSET, job, out / "set", "--out", out / job, "--quiet", *more]
            subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        for job, key in (("clean", "a"), ("dedup", "2")):
            for answered in (0, arguments.items // 2):
                enlarge(out / job, out / "large", arguments.items)
                answer_first(out / "large", answered)
                report(f"review {job}, {answered:,} answered", review(browser, out / "large", key, arguments.presses))
                shutil.rmtree(out / "large")
