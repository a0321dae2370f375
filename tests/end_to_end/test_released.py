"""What users stored with, and wrote for, each release. tests/released holds files that those releases made."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, call, cases, codes, outcomes, save, saved, suite

from checkmodel import check
from checkmodel.system import host

FIRST, SECOND = "5d2887b", "715b9b2"
STORED_TRIALS = {FIRST: 3, SECOND: 4}
RESULTS = ["results.json", "check.json", "diagnosed.json", "reproducer/1/result.json"]
RELU = "(float[n,4] x) => (float[n,4] y) <float low = {0}, float high = {6}> { y = Relu(x) }"
every_release = pytest.mark.parametrize("release", STORED_TRIALS)


def unpack(release):
    shutil.copytree(ROOT / "tests/released" / release, ".", dirs_exist_ok=True)


def contains(new, old):
    """Later releases only add keys."""
    if isinstance(old, dict):
        return all(contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


@every_release
def test_a_saved_reference_opens_whole_and_its_seed_draws_the_same_first_input(release):
    unpack(release)
    result = check("model.onnx", skip_ref=True, save_ref="reference", rtol=1e-6, atol=1e-7)
    assert result.passed and "reference-differs" not in codes(result)
    assert len(result.outputs) == 2 * STORED_TRIALS[release]
    assert check("wrong.onnx", golden="reference").status == "mismatch"
    check("model.onnx", save_ref="again")
    assert Path("reference/input_0.pb").read_bytes() == Path("again/input_0.pb").read_bytes()


def test_a_thorough_check_draws_the_sets_that_it_drew():
    unpack(SECOND)
    check("model.onnx", thorough=True, trials=4, save_ref="again")
    inputs = list(Path("reference").glob("*input_0.pb"))
    assert len(inputs) == 4 and all(path.read_bytes() == Path("again", path.name).read_bytes() for path in inputs)


@pytest.mark.parametrize(
    ("release", "name"),
    [*((release, name) for release in STORED_TRIALS for name in RESULTS), (SECOND, "hunt-results.json")],
)
def test_results_open_whole(release, name):
    unpack(release)
    stored = json.loads(Path(name).read_text())
    done = call("report", name, "--out", "merged", "--baseline", name)
    is_green = name == "check.json" or (release == SECOND and "cases" in stored)  # those failures were known
    assert done.code == (0 if is_green else 1) and "nothing has changed" in done.out
    assert contains(list(cases("merged").values()), stored.get("cases", [stored]))


def test_a_suite_ends_as_it_did_also_when_its_old_results_are_rerun():
    unpack(FIRST)
    before = outcomes(".")
    Path("out").mkdir()
    shutil.copy("results.json", "out")
    done = call("suite", "suite.yaml", "--out", "out", "--rerun-failed")
    assert (done.code, outcomes("out")) == (1, before) and "kept" not in done.out


def test_known_failures_are_still_known_until_they_grow_and_an_update_names_their_sets():
    unpack(SECOND)
    words = ("suite", "suite.yaml", "--known", "known.json", "--out", "out")
    assert (call(*words).code, outcomes("out")) == (0, outcomes("."))
    assert call("report", "out", "--out", "merged", "--baseline", "results.json").out.count("nothing has changed") == 1

    stored = json.loads(Path("known.json").read_text())
    for name in ("red", "red-thorough"):
        stored["suites"]["stored"]["amd64"][name]["outputs"]["y"]["error"] = 0.2
    Path("known.json").write_text(json.dumps(stored))
    done = call(*words)
    assert done.code == 1 and done.out.count("error-grew") == 2

    assert call(*words, "--update-known").code == 0
    red = json.loads(Path("known.json").read_text())["suites"]["stored"]["amd64"]["red"]
    assert len(red["outputs"]["y"]["sets"]) == 2


def test_a_hunts_known_findings_open():
    unpack(SECOND)
    done = call("report", "hunt-results.json", "--known", "hunt-known.json", "--out", "merged")
    assert done.code == 0 and [case["known"] for case in cases("merged").values()] == [True] * 4


def test_a_finding_that_turns_into_a_wrong_answer_is_news_and_not_the_other_way_round():
    unpack(SECOND)
    known, words = Path("hunt-known.json"), ("report", "hunt-results.json", "--known", "hunt-known.json", "--out", "m")
    text = known.read_text()
    known.write_text(text.replace('"test-failed"', '"mismatch"'))
    assert call(*words).code == call(*words, "--update-known").code == 0 and "test-failed" not in known.read_text()
    known.write_text(text.replace('"mismatch"', '"test-failed"'))
    done = call(*words)
    assert done.code == 1 and done.out.count("fails-differently") == 3
    assert call(*words, "--update-known").code == 0 and known.read_text() == text


def faulty(y, z=0.0):
    """Its y is off by a factor in every element, and by `y` besides."""
    text = """(float[N,8] x) => (float[N,8] y, float[N,8] z) {
        scaled = Mul(x, factor)  y = Add(scaled, a)  z = Add(x, b) }"""
    weights = {"factor": np.float32(1.02 if any(y) else 1), "a": np.float32(y), "b": np.float32(z)}
    return save(text, "faulty.onnx" if any(y) else "sound.onnx", weights=weights)


ONE_WRONG = [1] + [0] * 7
# As 0.2 recorded faulty(ONE_WRONG, 1e-3): z and seven elements of y were within its tolerance.
PLAIN = {"outcome": "mismatch", "how": "y: values", "outputs": {"y": {"error": 1.0, "elements": 1}}}
SAMPLES = {**PLAIN, "outputs": {"y": {"error": 3.0, "elements": 2}}}


@pytest.mark.parametrize(("settings", "entry"), [({}, PLAIN), ({"atol": 0.02}, PLAIN), ({"inputs": "data"}, SAMPLES)])
def test_a_failure_known_to_0_2_is_red_only_if_it_is_worse_by_the_rules_of_0_2(settings, entry):
    Path("data").mkdir()
    for name, value in (("a", 1), ("b", 2), ("c", 100)):
        np.savez(f"data/{name}", x=np.full((1, 8), value, "f"))
    Path("known.json").write_text(json.dumps({"format": 1, "suites": {"suite": {host.arch(): {"a": entry}}}}))
    case = {"name": "a", "model": str(faulty([0] * 8)), "test-model": str(faulty(ONE_WRONG, 1e-3)), "backend": "ort"}
    assert suite(json.dumps({"cases": [case | settings]}), "--known", "known.json").code == 0

    def change_for(y, z):
        faulty(y, z)
        call("suite", "suite.yaml")
        done = call("report", "check-results", "--known", "known.json", "--out", "merged")
        changes = json.loads(Path("merged/results.json").read_text())["known_changes"]
        assert done.code == len(changes)
        return changes and changes[0]["kind"]

    assert change_for([9] + [0] * 7, 1e-3) == change_for([1] * 4 + [0] * 4, 1e-3) == "error-grew"
    assert change_for(ONE_WRONG, 1.0) == "fails-differently"
    # Once it is recorded anew, the tight rules hold.
    faulty(ONE_WRONG)
    assert call("suite", "suite.yaml", "--known", "known.json", "--update-known").code == 0
    assert change_for(ONE_WRONG, 0.1 if "atol" in settings else 1e-3) == "fails-differently"


def test_a_baseline_of_one_set_is_held_against_the_first_set_alone():
    unpack(FIRST)
    call("suite", "suite.yaml")
    done = call("report", "check-results", "--out", "merged", "--baseline", "results.json")
    assert "nothing has changed" in done.out, done.out


@pytest.mark.parametrize(("release", "asked"), [(FIRST, {"trials": 3}), (SECOND, {"thorough": True, "trials": 4})])
def test_the_command_that_saved_a_reference_still_takes_it(release, asked):
    unpack(release)
    assert check("model.onnx", skip_ref=True, save_ref="reference", **asked).passed
    assert check("model.onnx", skip_ref=True, save_ref="reference", test_model="wrong.onnx").status == "mismatch"


@every_release
def test_a_reproducer_still_fails(release):
    unpack(release)
    assert subprocess.run(["sh", "reproducer/1/run.sh"], capture_output=True).returncode == 1


def test_a_thorough_failure_known_to_0_2_stays_known_although_some_sets_have_other_sizes():
    save("(float[N,8] x) => (float[N,8] y) { y = Identity(x) }")
    save("(float[N,8] x) => (float[8,N] y) { y = Transpose(x) }", "turned.onnx")
    sizes = (1, 7, 517, 68, 17, 33, 130, 10, 21)
    how = ", ".join(sorted(f"y: the reference has float32[{n}x8] and the test has float32[8x{n}]" for n in sizes))
    known = {"format": 1, "suites": {"suite": {host.arch(): {"a": {"outcome": "mismatch", "how": how}}}}}
    Path("known.json").write_text(json.dumps(known))
    text = "cases: [{name: a, model: model.onnx, test-model: turned.onnx, backend: ort, thorough: true}]"
    assert suite(text, "--known", "known.json").code == 0
    save("(float[N,8] x) => (float[N,8] y) { y = Neg(x) }", "turned.onnx")
    assert suite(text, "--known", "known.json").code == 1


def test_what_a_plain_check_saves_still_serves_as_a_sample_and_as_the_inputs_of_a_golden():
    model, wrong_when_large = save(RELU), save(RELU.replace("y = Relu(x)", "y = Clip(x, low, high)"), "clipped.onnx")
    sets = len(check(model, save_ref="data/test_data_set_0").input_sets)
    check(model, save_ref="data/test_data_set_1", seed=1, trials=1)
    for source in ({"inputs": "data"}, {"golden": "data"}):
        result = check(model, **source)
        assert result.passed and result.samples.count == sets + 1
        assert check(model, test_model=wrong_when_large, **source).status == "mismatch"
    first = "data/test_data_set_0"
    assert len(check(model, load_ref=first, golden=first).outputs) == sets
    elsewhere = check(model, load_ref=first, golden=[np.maximum(saved("input_0", first), 0)])
    assert elsewhere.passed and "unread-files" in codes(elsewhere)
