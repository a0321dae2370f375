"""From the moment a check starts, no earlier green report remains at its paths."""

import json
import subprocess
from pathlib import Path

import pytest
from helpers import ADD, COMMAND, save, suite, wait_until

from checkmodel import UsageError, check

REPORTS = {"json": "r.json", "junit": "r.xml", "html": "html", "markdown": "r.md"}


def green():
    return [
        json.loads(Path("r.json").read_text())["status"] == "pass",
        'failures="0" errors="0"' in Path("r.xml").read_text(),
        '<header class="good">' in Path("html/index.html").read_text(),
        "PASS" in Path("r.md").read_text(),
    ]


@pytest.fixture(autouse=True)
def earlier(isolated):
    assert check(save(ADD), **REPORTS).passed and all(green())


def test_after_a_kill():
    Path("slow.py").write_text("import pathlib, time; pathlib.Path('started').touch(); time.sleep(100)")
    words = [f"--{name}={path}" for name, path in REPORTS.items()]
    with subprocess.Popen([*COMMAND, "-m", "model.onnx", "--load-ref-from-numpy", "slow.py", *words]) as process:
        wait_until(Path("started").exists)
        process.kill()
    assert not any(green())


@pytest.mark.parametrize("bad", [{"rtol": -1}, {"test_model": "gone.onnx"}])
def test_after_bad_input_from_python(bad):
    with pytest.raises(UsageError):
        check("model.onnx", **bad, **REPORTS)
    assert not any(green())


@pytest.mark.parametrize("setting", [{"test-model": "gone.onnx"}, {"skip": "later"}])
def test_after_a_suites_case_that_does_not_pass(setting):
    suite(json.dumps({"cases": [{"model": "model.onnx", **setting, **REPORTS}]}))
    assert not any(green())
