"""Each queue of the review app, in a real browser."""

import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from helpers import boxes, chromium, contents, read, rows
from review_runs import CLASSES, MARKUP, opened, served

import fairset
from fairset.data.schema import EDGES
from fairset.review import turing


class Rater:
    def __init__(self, page):
        self.page = page

    def settle(self):
        self.page.wait_for_function("() => document.querySelector('main').ariaBusy === 'false'", polling=5)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def choose(self, **filters):
        for name, value in filters.items():
            self.page.select_option(f"select[name={name}]", label=value)
            self.settle()
        self.page.focus("main")

    def text(self, selector="main"):
        return self.page.inner_text(selector)

    @property
    def position(self):
        return int(self.page.get_attribute("main", "data-position"))

    def results(self):
        self.page.click("nav >> text=Results")
        self.settle()
        return self.text()


@pytest.fixture(scope="module")
def browser(runs):
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Fails the test if a page throws, runs a user's text, or asks another server for anything."""
    trouble, context = [], browser.new_context(viewport={"width": 1280, "height": 720})
    context.set_default_timeout(20_000)

    def as_rater(link, name="김 <i>rater</i>"):
        page = context.new_page()
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on("console", lambda message: "Content Security" in message.text and trouble.append(message.text))
        page.on("request", lambda request: request.url.startswith(link.split("#")[0]) or trouble.append(request.url))
        page.goto(link)
        page.fill("dialog input", name)
        (rater := Rater(page)).press("Enter")
        return rater

    yield as_rater
    context.close()
    assert trouble == []


def label(issue, prefix=""):
    return issue[f"{prefix}label"], *(round(issue[prefix + edge], 1) for edge in EDGES)


def exported(run, out):
    fairset.export(run, out=out)
    return boxes(read(out), 1)


def test_one_key_accepts_rejects_relabels_or_drops(run_of, visit, tmp_path):
    issues, seen = rows(run := run_of("clean"), "issues"), []
    with served(run) as link:
        rater = visit(link)
        assert issues[rater.position]["probability"] == max(issue["probability"] for issue in issues)
        rater.choose(kind="wrong class")
        assert f"given: {issues[rater.position]['label']}" in rater.text()
        assert f"suggested: {issues[rater.position]['fix_label']}" in rater.text()
        for keys in (["a"], ["r"], ["2"], ["d"], ["c", *"cmd", "Enter"]):
            seen.append(issues[rater.position])
            second = rater.text(".choices button:nth-child(2) span")
            rater.press(*keys)
        assert "5 of" in rater.text("#count") and MARKUP in rater.text() and "도로 <b>" in rater.text()
        assert rater.page.locator("main img, main b, header i").count() == 0
    accepted, rejected, relabelled, dropped, searched = seen
    labels = exported(run, tmp_path / "out")
    assert label(accepted, "fix_") in labels[accepted["image"]] and label(accepted) not in labels[accepted["image"]]
    assert label(rejected) in labels[rejected["image"]] and dropped["image"] not in labels
    assert (second, *label(relabelled, "fix_")[1:]) in labels[relabelled["image"]]
    assert (CLASSES[3], *label(searched, "fix_")[1:]) in labels[searched["image"]]


def test_a_box_is_dragged_or_moved_by_keys(run_of, visit, tmp_path):
    issues = rows(run := run_of("clean"), "issues")
    with served(run) as link:
        rater = visit(link)
        rater.choose(kind="bad box")
        dragged, mouse, box = issues[rater.position], rater.page.mouse, rater.page.locator(".grip").bounding_box()
        mouse.move(box["x"] + box["width"], box["y"] + box["height"])
        mouse.down()
        mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"], steps=2)
        mouse.up()
        rater.press("Enter")
        nudged = issues[rater.position]
        rater.press("b", "ArrowUp", "ArrowUp", "Shift+ArrowLeft", "Enter")
    labels = exported(run, tmp_path / "out")
    (_, x1, y1, x2, y2), (_, *fix) = label(dragged, "fix_"), label(nudged, "fix_")
    assert pytest.approx([x1, y1, (x1 + x2) / 2, y2], abs=0.4) in [box for _, *box in labels[dragged["image"]]]
    moved = pytest.approx([fix[0], fix[1] - 2, fix[2] - 1, fix[3] - 2], abs=0.2)
    assert moved in [box for _, *box in labels[nudged["image"]]]


def test_a_repair_is_undone_and_so_is_a_decision(run_of, runs, visit, tmp_path):
    issues = rows(run := run_of("clean"), "issues")
    with served(run) as link:
        rater = visit(link)
        rater.choose(issues="repaired")
        first = rater.position
        assert "Repaired automatically" in rater.text() and "undo the repair" in rater.text("footer")
        rater.press("r")
        second = rater.position
        rater.press("d", "u")
        assert rater.position == second and "1 of" in rater.text("#count")
        rater.press("ArrowLeft")
        assert rater.position == first and "Your answer: reject" in rater.text()
    image, cleaned = issues[first]["image"], boxes(read(run / "cleaned"), 1)
    given = boxes(read(runs / "clean/set"), 1)[image]
    assert given != cleaned[image] and exported(run, tmp_path / "out") == cleaned | {image: given}


def test_filters_work_by_keyboard(run_of, visit):
    run = run_of("clean")
    issues = [issue for issue in rows(run, "issues") if issue["flagged"]]
    with served(run) as link:
        rater = visit(link)
        rater.press("f", "Tab", "m", "Escape")
        assert f"of {sum(issue['kind'] == 'missing' for issue in issues)} answered" in rater.text("#count")
        rater.choose(kind="any", size="16 to 32 px", **{"class": CLASSES[0]})
        areas = [
            (i["x2"] - i["x1"]) * (i["y2"] - i["y1"]) for i in issues if CLASSES[0] in (i["label"], i["fix_label"])
        ]
        assert 0 < (count := sum(16**2 <= area < 32**2 for area in areas)) < len(areas)
        assert f"of {count} answered" in rater.text("#count")


def test_an_audit_measures_the_accuracy_and_the_report_shows_it(run_of, visit, browser):
    labels = 0
    with served(run := run_of("clean")) as link:
        rater = visit(link)
        rater.press("q")
        for keys in (["x", "ArrowDown", "x", "m"], [], [], ["m", "m", "Backspace"]):
            labels += rater.page.locator(".labels li").count()
            rater.press(*keys, "Enter")
        assert f"Measured semantic accuracy is {(labels - 2) / (labels + 2):.1%}" in rater.results()
    measured = fairset.export(run, out=run.parent / "out")["review"]["audit"]["figures"]["semantic_accuracy"]
    assert measured["low"] < measured["value"] < measured["high"]
    with browser.new_page() as page:
        page.goto((run / "report.html").as_uri())
        assert "needs more frames" in page.inner_text("#decisions") and "<i>rater</i>" in page.inner_text("#decisions")


def test_two_raters_work_at_once_and_see_their_agreement(run_of, visit):
    with served(run_of("clean")) as link:
        ann, bo = visit(link, "Ann"), visit(link, "Bo")
        for ours, theirs in ("aa", "rr", "ar", "aa"):
            ann.press(ours)
            assert "Ann" not in bo.text()
            bo.press(theirs)
        ann.press("a")
        cy = visit(link, "Cy")
        cy.choose(show="Open for everyone")
        assert (ann.position, cy.position) == (5, 6)
        cy.choose(show="Raters disagree")
        assert cy.position == 2 and "Ann: accept" in cy.text() and "Bo: reject" in cy.text()
        assert re.search(r"Ann and Bo\s+4\s+75.0%\s+0.50", cy.results())


def test_duplicates_stop_after_20_different_and_a_sample_estimates_the_rest(run_of, visit):
    pairs = rows(run := run_of("dedup"), "pairs")
    with served(run) as link:
        rater = visit(link)
        assert "Distance 0.000" in rater.text() and rater.page.locator("canvas").count() == 3
        rater.press("1")
        assert MARKUP in rater.text() and "Aligned difference" in rater.text() and not rater.text(".problem >> nth=2")
        rater.press("2", "4", "3", *"4" * 19)
        assert "19 of 20" in rater.text("#status")
        rater.press("4")
        assert "All 24 are answered" in rater.text()
        rater.press("q")
        while "are answered" not in rater.text():
            assert rater.position >= 24
            rater.press("4")
        assert re.search(rf"About 0 \(0 to \d+\) of the {len(pairs) - 24} pairs beyond the stop", rater.results())


def test_a_skipped_replacement_makes_way_for_another(run_of, runs, visit, tmp_path):
    candidates = rows(run := run_of("dedup"), "candidates")
    with served(run) as link:
        rater, approved = visit(f"{link}#replacements"), []
        assert rater.page.locator("figure").count() == 4 and "Neighbour 3" in rater.text()
        skipped = candidates[rater.position]["image"]
        rater.press("s")
        for _ in range(2):
            approved.append(candidates[rater.position]["image"])
            rater.press("a")
        assert "All 3 are answered" in rater.text()
    fairset.export(run, out=tmp_path / "out")
    pool, fair = contents(runs / "dedup/pool"), set(contents(tmp_path / "out/fair_test").values())
    assert {name for name in pool if pool[name] in fair} == set(approved) and skipped not in approved
    assert len(fair) == 42


def test_the_turing_test_gives_nothing_away_and_is_scored(run_of, visit):
    with served(run := run_of("validate")) as link:
        rater, responses = visit(f"{link}#turing", "Ann"), []
        rater.page.on("response", lambda response: responses.append(response))
        rater.press("Enter")
        assert re.search(r"(10:00|9:\d\d) left", rater.text())
        files = [rater.page.request.get(response.url) for response in responses if "/pictures/" in response.url]
        assert len(files) == 100 == len({file.body() for file in files})
        assert len({(len(f.body()), f.body()[:54], str(f.headers | {"date": ""})) for f in files}) == 1
        assert len({re.sub(r"/\d+/", "", file.url) for file in files}) == 1
        state = rater.page.request.post(f"{link}api/flows/turing", data={"rater": "Ann"}).json()
        assert state.keys() == {"state", "seconds_left", "id", "images", "picks"} and state["images"] == 100
        cells = rater.page.eval_on_selector_all(".cell", "cells => cells.slice(1).map(cell => cell.outerHTML)")
        assert len({re.sub(r"Image \d+", "", cell) for cell in cells}) == 1

        is_made = [synthetic for synthetic, _ in opened(run).turing.sittings()["Ann"].images]
        assert sum(is_made) == 50 and 10 < sum(is_made[:50]) < 40
        picks = [n for n in range(100) if is_made[n]][:33] + [n for n in range(100) if not is_made[n]][:17]
        for n in range(max(picks) + 1):
            for key in ["Space"] * (n in picks) + ["ArrowRight"]:
                rater.page.keyboard.press(key)
        rater.settle()
        rater.press("Enter")
        assert "66% right" in rater.text() and "within the 30 to 70%" in rater.text() and "p = 0.0025" in rater.text()


def test_the_turing_test_ends_when_its_time_is_up(run_of, visit, monkeypatch):
    with served(run := run_of("validate")) as link:
        rater = visit(f"{link}#turing")
        rater.press("Enter", "Space")
        monkeypatch.setattr(turing, "SECONDS", 0)
        rater.press("ArrowRight", "Space")
        assert "The time is up" in rater.text("#error")
    assert opened(run).turing.result() is None


@contextmanager
def running(run, *options):
    """The command itself, and its link."""
    line = [sys.executable, "-X", "importtime", "-m", "fairset", "review", run, *options]
    log = run.parent / "stderr"
    with log.open("w") as stderr, subprocess.Popen(line, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        try:
            yield process, next(found[0] for text in process.stdout if (found := re.search(r"http://\S+", text)))
        finally:
            process.kill()
    assert not re.search(r"\| +(ray|torch)$", log.read_text(), re.M)


def test_the_privacy_review_writes_a_release_that_waited_for_it(run_of, visit):
    run = run_of("validate")
    accepted = {image["image"] for image in rows(run, "images") if image["accepted"]}
    privacy = opened(run).privacy
    for position in range(2, len(accepted)):
        privacy.decide(position, "Bo", "clear")
    with running(run) as (process, link):
        rater = visit(link)
        assert "Nearest original" in rater.text() and rater.page.locator("figure").count() == 4
        recognised = rater.text(".file >> nth=0")
        rater.press("y", "n")
        rater.choose(images="rejected by the gate")
        assert all(part in rater.text() for part in ("copy.png", "photo7.jpg", "Never released: copy of an original"))
        rater.press("n")
        process.send_signal(signal.SIGINT)
        assert f"{len(accepted) - 1} images may be released" in process.stdout.read() and process.wait() == 0
    released = {image["image"]: image["released_as"] for image in rows(run, "images") if image["released_as"]}
    assert released.keys() == accepted - {recognised}
    assert contents(run / "release").keys() == {*released.values(), "README.txt"}


def test_decisions_survive_a_crash_in_a_run_copied_from_a_cluster(run_of, runs, visit, tmp_path):
    run = run_of("clean")
    summary = json.loads((run / "summary.json").read_bytes())
    summary["settings"]["dataset"] = str(tmp_path / "on the cluster")
    (run / "summary.json").write_text(json.dumps(summary))
    with running(run) as (process, link):
        rater = visit(link, "Ann")
        assert not rater.text(".problem >> nth=0")
        rater.press("a", "r", "a")
        process.kill()
        process.wait()
        rater.press("a")
        assert "Nothing was saved" in rater.text("#error") and rater.position == 3
    with served(run) as link:
        rater = visit(link, "Ann")
        assert rater.position == 3 and "3 of" in rater.text("#count")
    with pytest.raises(fairset.InputError, match="Name its new place with --dataset"):
        fairset.export(run, out=tmp_path / "out")
    moved = shutil.copytree(runs / "clean/set", tmp_path / "moved")
    assert fairset.export(run, out=tmp_path / "out", dataset=moved)["review"]["labels"]["figures"]["reviewed"] == 3
