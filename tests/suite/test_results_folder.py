"""From the moment a suite or a merge starts, no earlier green report remains in --out, and no result is lost."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ADD, COMMAND, call, outcomes, save, suite


def is_green(folder):
    pages = 'failures="0" errors="0"' in Path(folder, "junit.xml").read_text()
    assert pages == ('<header class="good">' in Path(folder, "index.html").read_text())
    assert pages == (call("report", folder, "--out", "scratch").code == 0)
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
    before = {name: Path("check-results", name).read_bytes() for name in ("results.json", "junit.xml", "index.html")}
    assert suite(text, *words).code == suite(text, *words).code == 2
    assert not is_green("check-results") and outcomes() == {}
    assert {name: Path("check-results", f"{name}.checkmodel-earlier").read_bytes() for name in before} == before
    assert "kept from the earlier run: 1 case" in suite("cases: [model.onnx]", "--rerun-failed").out
    assert not list(Path("check-results").glob("*earlier"))


def test_listing_touches_nothing():
    assert suite("cases: [gone.onnx]", "--list").code == 2 and is_green("check-results")


def test_a_merge_that_fails():
    shutil.copytree("check-results", "merged")
    assert call("report", "check-results", "lost", "--out", "merged").code == 2 and not is_green("merged")
    assert call("report", "merged/results.json.checkmodel-earlier", "--out", "merged").code == 0 and is_green("merged")


@pytest.mark.parametrize(
    "words",
    [("check-results",), ("copy", "--baseline", "check-results/results.json"), ("check-results", "--baselin", "copy")],
)
def test_a_merge_never_replaces_what_it_reads(words):
    shutil.copytree("check-results", "copy")
    call("report", *words, "--out", "check-results").refuses("--baselin" if "--baselin" in words else "results.json")
    assert Path("check-results/results.json").read_bytes() == Path("copy/results.json").read_bytes()


@pytest.mark.parametrize("name", ["results.json", "junit.xml", "index.html", "checkmodel.css"])
def test_a_foreign_file_among_our_reports_stays(name):
    Path("check-results", name).write_text("mine")
    call("suite", "suite.yaml").refuses(f"check-results/{name}", "did not write")
    assert Path("check-results", name).read_text() == "mine"
    assert '<header class="good">' not in Path("check-results/index.html").read_text()


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("cases: [{model: model.onnx, test: [-O1, -O2], json: r.json}]", "would both write r.json"),
        ("cases: [{model: model.onnx, html: check-results}]", "would both write check-results/index.html"),
        ("cases: [{model: model.onnx, junit: suite.yaml}]", "suite.yaml, which this command reads"),
        ("cases: [{model: model.onnx, json: next.npy}, {model: model.onnx, inputs: next.npy}]", "next.npy"),
        ("cases: [{model: model.onnx, save-ref: ref}, {model: model.onnx, golden: ref}]", "ref/checkmodel.json"),
    ],
)
def test_what_the_cases_write_is_settled_before_any_runs(text, named):
    suite(text).refuses(named)
    assert outcomes() == {} and Path("suite.yaml").read_text() == text


def test_the_known_file_is_no_report_and_no_other_json_is_a_known_file():
    call("suite", "suite.yaml", "--out", "new", "--known", "new/results.json", "--update-known").refuses("new/results")
    Path("k.json").write_text(text := '{"format": 1, "suites": {}, "owner": "me"}')
    call("suite", "suite.yaml", "--known", "k.json", "--update-known").refuses("k.json", "owner")
    assert Path("k.json").read_text() == text


@pytest.mark.full
def test_shards_that_share_a_folder_lose_nothing():
    Path("suite.yaml").write_text(json.dumps({"cases": [{"model": "model.onnx", "name": name} for name in "abcdef"]}))
    started = [subprocess.Popen([*COMMAND, "suite", "suite.yaml", "--shard", shard]) for shard in ("1/2", "2/2")]
    assert [process.wait() for process in started] == [0, 0]
    merge = ("report", *Path("check-results").glob("results.shard-*.json"), "--out", "merged")
    assert call(*merge).code == 0 and sorted(outcomes("merged")) == list("abcdef")
    assert call("suite", "suite.yaml", "--shard", "1/2", "--typo").code == 2 and call(*merge).code == 1
    for shard in ("2/2", "1/2"):
        again = call("suite", "suite.yaml", "--shard", shard, "--rerun-failed")
        assert f"kept from the earlier run: {len(outcomes())} case" in again.out
    assert call(*merge).code == 0


def test_the_shards_of_an_earlier_run_do_not_outlast_a_run_that_is_split_otherwise():
    Path("suite.yaml").write_text(json.dumps({"cases": [{"model": "model.onnx", "name": name} for name in "abcdef"]}))
    assert [call("suite", "suite.yaml", "--shard", shard).code for shard in ("1/2", "2/2")] == [0, 0]
    Path("check-results/results.shard-mine-of-old.json").write_text("my notes")
    assert call("suite", "suite.yaml", "--typo").code == 2
    assert len(list(Path().glob("*/results.shard-?-of-2.json"))) == 2
    assert call("suite", "suite.yaml").code == 0
    assert [file.name for file in Path().glob("*/results.shard-*")] == ["results.shard-mine-of-old.json"]
