"""No output replaces a file that checkmodel did not write or that it reads, and earlier results survive."""

import json
import os
import shlex
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import ADD, COMMAND, FAR, ROOT, cases, codes, floats, parse, run, save, save_data

from checkmodel import Session, UsageError, check

X = floats(2, 3)
REPORTS = {"json": "r.json", "junit": "r.xml", "html": "page"}


@pytest.fixture(autouse=True)
def model(isolated):
    return save(ADD)


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def refused(named, **settings):
    """Before any work, which would have filled the cache."""
    before = contents()
    with pytest.raises(UsageError, match=named):
        check("model.onnx", **settings)
    assert contents() == before


@pytest.mark.parametrize(
    ("option", "name", "text"),
    [
        ("json", "r", '{"format": 1, "status": "pass", "model": "ours", "accuracy": 0.9}'),
        ("json", "r", '{"format": 1, "runs": [{"id": 7}], "cases": []}'),
        ("json", "r", '{"format": 1, "suites": {}}'),
        ("junit", "r", '<?xml version="1.0"?>\n<testsuites tests="1"><testsuite name="checkmodel"/></testsuites>'),
        ("html", "r/index.html", '<!DOCTYPE html>\n<html lang="en"><head><title>checkmodel: our notes</title></head>'),
        ("html", "r/checkmodel.css", "body { color: red }"),
        ("html", "r", "notes"),
        ("reproducer", "r", "notes"),
        ("save_ref", "r", "notes"),
        ("save_ref", "r/checkmodel.json", '{"format": 1, "model": "model.onnx"}'),
        ("save_ref", "r/output_3.pb", "notes"),
    ],
)
def test_a_foreign_file_is_refused_by_name(option, name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    refused(name, **{option: "r"})


@pytest.mark.parametrize("name", ["model.onnx", "soft", "hard", "new/../model.onnx", "here/model.onnx"])
def test_an_input_is_known_by_any_name(name):
    Path("soft").symlink_to("model.onnx")
    Path("hard").hardlink_to("model.onnx")
    Path("here").symlink_to(".")
    refused("which this command reads", json=name)


def test_external_data_and_samples_in_a_folder():
    proto = onnx.load_from_string(parse(ADD.replace("<float one = {1}>", ""), weights={"one": X}).SerializeToString())
    onnx.save(proto, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    refused("weights", junit="weights")
    refused("input_0.pb", inputs=save_data("data", [X], []), json="data/input_0.pb")


def test_compare_and_a_session_refuse_too():
    np.save("x.npy", X)
    run("compare", "x.npy", "x.npy", "--json", "x.npy").refuses("x.npy", "reads")
    with pytest.raises(UsageError, match=r"x\.npy"):
        Session("model.onnx", junit="x.npy")
    assert np.array_equal(np.load("x.npy"), X) and not Path("cache").exists()


def test_a_command_that_does_not_parse_replaces_nothing_foreign(model):
    before = model.read_bytes()
    run("-m", model, "--json", model, "--typo").refuses("--typo")
    assert model.read_bytes() == before


@pytest.mark.parametrize(
    "settings",
    [
        {"json": "r", "junit": "./r"},
        {"json": "page/index.html", "html": "page"},
        {"json": "r", "save_ref": "r"},
        {"json": "ref/checkmodel.json", "save_ref": "ref"},
    ],
)
def test_two_outputs_cannot_share_a_path(settings):
    with pytest.raises(UsageError, match=r"would both write|needs a folder"):
        check("model.onnx", **settings)
    assert not Path("cache").exists()


def test_a_file_that_appears_during_the_check_stays():
    def golden(x):
        Path("r.json").write_text("mine")
        return x + 1

    with pytest.raises(UsageError, match=r"r\.json"):
        check("model.onnx", golden=golden, json="r.json")
    assert Path("r.json").read_text() == "mine"


def test_empty_files_devices_and_pipes_are_written():
    Path("empty").touch()
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    assert check("model.onnx", json="pipe", junit="empty").passed
    reader.join()
    assert json.loads(received[0])["status"] == "pass" and 'failures="0"' in Path("empty").read_text()
    assert check("model.onnx", json=os.devnull, junit=os.devnull).passed


def test_a_log_behind_dev_stderr_is_added_to():
    Path("log").write_text("earlier lines\n")
    with Path("log").open("a") as log:
        assert subprocess.run([*COMMAND, "-m", "model.onnx", "--json", "/dev/stderr"], stderr=log).returncode == 0
    assert Path("log").read_text().startswith("earlier lines\n") and '"status": "pass"' in Path("log").read_text()


@pytest.mark.parametrize("release", sorted((ROOT / "tests/released").iterdir()), ids=lambda path: path.name)
def test_what_a_release_wrote_is_ours(release):
    shutil.copytree(release, "old")
    with Session("model.onnx") as session:
        for report in ("check.json", "diagnosed.json", "results.json"):
            assert session.check(json=f"old/{report}", save_ref="old/reference").saved_reference
            assert json.loads(Path("old", report).read_text())["model"] == "model.onnx"


def test_test_data_is_told_from_what_checkonnxmodel_saved():
    refused("named/input_0.pb", save_ref=save_data("named", [X], [X], "xy"))
    refused("test_data_set_0/input_0.pb", save_ref=save_data("zoo/test_data_set_0", [X], [X]))
    refused("inputs/input_0.pb", save_ref=save_data("inputs", [X], []))
    assert check("model.onnx", save_ref=save_data("theirs", [X], [X, X])).saved_reference
    assert check("model.onnx", save_ref=save_data("theirs", [X], [X, X])).saved_reference  # now over one of ours
    refused("theirs/input_0.pb", save_ref=save_data("theirs", [X], []))


def test_a_reference_that_is_read_through_its_parent_or_a_link_stays():
    check("model.onnx", save_ref="data/test_data_set_0", seed=1)
    Path("x.pb").symlink_to("data/test_data_set_0/input_0.pb")
    before = contents("data")
    for inputs in ("data", "x.pb"):
        result = check(save(FAR, "far.onnx"), inputs=inputs, save_ref="data/test_data_set_0")
        assert result.passed and "not-saved" in codes(result) and contents("data") == before


def test_a_foreign_check_ref_is_left_alone_and_the_verdict_stands():
    before = contents(save_data("check-ref", [X], [X], "xy"))
    done = run("-m", "model.onnx", "--test-model", save(FAR, "far.onnx"))
    assert (done.code, done.warnings & {"not-saved"}) == (1, {"not-saved"}) and "check-ref/input_0.pb" in done.out
    run("-m", "model.onnx", "-s", "check-ref").refuses("check-ref/input_0.pb")
    assert contents("check-ref") == before


def test_a_checks_reports_outlast_any_number_of_errors_and_only_our_figures_go():
    assert not check("model.onnx", test_model=save(FAR, "far.onnx"), **REPORTS).passed
    reports = {name: Path(name).read_bytes() for name in ("r.json", "r.xml", "page/index.html")}
    figures = contents("page/checkmodel-figures")
    for bad in ({"rtol": -1}, {"test_model": "gone.onnx"}):
        with pytest.raises(UsageError):
            check("model.onnx", **bad, **REPORTS)
    assert json.loads(Path("r.json").read_text())["status"] == "error"
    assert {name: Path(f"{name}.checkmodel-earlier").read_bytes() for name in reports} == reports
    assert figures and contents("page/checkmodel-figures") == figures
    (mine := Path("page/checkmodel-figures", "0" * 20 + ".svg")).write_text("<svg/>")
    assert check("model.onnx", **REPORTS).passed and not list(Path().rglob("*earlier"))
    assert mine.exists() and not all(map(Path.exists, figures))


@pytest.mark.full
def test_a_hunt_survives_its_replay(planted):
    Path("own.idioms").write_text("shift (float[4,4] x) => (y) <float[4] c> { a = Abs(x) y = Sub(a, c) }")
    sides = ["--backend", "standin-planted", "-t", "-O1 --plant=commute"]
    run("hunt", *sides, "--idioms", "own.idioms", "--only-given", "--seed", 5, "--models", 200, "-j", 1)
    before, case = contents("check-results"), cases()["Commute: operands of Sub"]
    replay = shlex.split(case["command"])[1:]
    assert [run(*replay, *more).code for more in ([], ["--typo"], ["--out", "check-results"])] == [1, 2, 1]
    assert before.items() <= contents("check-results").items() and list(cases("check-results/replay")) == [case["name"]]
    assert run(*replay, "--out", "check-results/replay").code == 1 and not Path("check-results/replay/replay").exists()


def test_a_foreign_file_where_earlier_results_would_wait_is_refused():
    check(save(ADD), json="r.json")
    (notes := Path("r.json.checkmodel-earlier")).write_text("my notes")
    with pytest.raises(UsageError, match=notes.name):
        check("model.onnx", json="r.json")
    assert notes.read_text() == "my notes"
