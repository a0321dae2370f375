"""From the moment a suite or a merge starts, no earlier green report remains in --out."""

import shutil
from pathlib import Path

import pytest
from helpers import ADD, outcomes, run, save, suite


def is_green(folder):
    pages = 'failures="0" errors="0"' in Path(folder, "junit.xml").read_text()
    assert pages == ('<header class="good">' in Path(folder, "index.html").read_text())
    assert pages == (run("report", folder, "--out", "scratch").code == 0)
    return pages


@pytest.fixture(autouse=True)
def earlier(isolated):
    save(ADD)
    assert suite("cases: [model.onnx]").code == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cases: [model.onnx]\ntypo: 1", ()),
        ("cases: [model.onnx]\nhost: s390x", ()),
        ("cases: [model.onnx]", ("--jobz", "2")),
        ("cases: [gone.onnx]", ("--rerun-failed",)),
    ],
)
@pytest.mark.full
def test_a_suite_that_cannot_start(text, words):
    assert suite(text, *words).code == 2 and not is_green("check-results")
    assert outcomes() == ({"model.onnx": "passed"} if "--rerun-failed" in words else {})


def test_listing_touches_nothing():
    assert suite("cases: [gone.onnx]", "--list").code == 2 and is_green("check-results")


def test_a_merge_that_fails_and_one_into_its_own_baseline():
    shutil.copytree("check-results", "merged")
    assert run("report", "check-results", "lost", "--out", "merged", "--baseline", "merged").code == 2
    assert not is_green("merged")
    done = run("report", "check-results", "--out", "merged", "--baseline", "merged/results.json")
    assert done.code == 0 and "nothing has changed" in done.out
    assert run("report", "merged", "--out", "merged").code == 0 and outcomes("merged") == {"model.onnx": "passed"}
