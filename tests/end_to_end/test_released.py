"""What users stored with, and wrote for, release 5d2887b. tests/released/5d2887b holds files that it made."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT, cases, codes, outcomes, run

from checkmodel import check


@pytest.fixture(autouse=True)
def released(isolated):
    shutil.copytree(ROOT / "tests/released/5d2887b", ".", dirs_exist_ok=True)


def contains(new, old):
    """Later releases only add keys."""
    if isinstance(old, dict):
        return all(contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


def test_a_saved_reference_opens_whole_and_its_seed_draws_the_same_inputs():
    result = check("model.onnx", skip_ref=True, save_ref="reference", rtol=1e-6, atol=1e-7)
    assert result.passed and len(result.outputs) == 6 and "reference-differs" not in codes(result)
    assert check("wrong.onnx", golden="reference").status == "mismatch"
    check("model.onnx", trials=3, save_ref="again")
    inputs = list(Path("reference").glob("*input_0.pb"))
    assert len(inputs) == 3 and all(path.read_bytes() == Path("again", path.name).read_bytes() for path in inputs)


@pytest.mark.parametrize("name", ["results.json", "check.json", "diagnosed.json", "reproducer/1/result.json"])
def test_results_open_whole(name):
    stored = json.loads(Path(name).read_text())
    done = run("report", name, "--out", "merged", "--baseline", name)
    assert done.code == (0 if name == "check.json" else 1) and "nothing has changed" in done.out
    assert contains(list(cases("merged").values()), stored.get("cases", [stored]))


def test_a_suite_ends_as_it_did_also_when_its_old_results_are_rerun():
    before = outcomes(".")
    Path("out").mkdir()
    shutil.copy("results.json", "out")
    done = run("suite", "suite.yaml", "--out", "out", "--rerun-failed")
    assert (done.code, outcomes("out")) == (1, before) and "kept" not in done.out


def test_a_reproducer_still_fails():
    assert subprocess.run(["sh", "reproducer/1/run.sh"], capture_output=True).returncode == 1
