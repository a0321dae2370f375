"""A verdict that was reached survives its streams."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
from helpers import ADD, COMMAND, FAR, outcomes, save


def without_a_reader(*words):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        return subprocess.run([*COMMAND, *map(str, words)], stdout=pipe, stderr=pipe).returncode


@pytest.mark.parametrize(
    ("redirection", "test", "code"), [(">&-", ADD, 0), ("2>&- <&-", ADD, 0), (">/dev/full", FAR, 1)]
)
def test_closed_and_full_streams(redirection, test, code):
    words = [*COMMAND, "-m", save(ADD), "--test-model", save(test, "test.onnx"), "--json", "r.json"]
    done = subprocess.run(f"{shlex.join(map(str, words))} {redirection}", shell=True, capture_output=True)
    assert done.returncode == code and b"Traceback" not in done.stderr
    assert json.loads(Path("r.json").read_text())["status"] == ("mismatch" if code else "pass")


def test_a_pass_whose_json_was_lost_is_an_error():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*COMMAND, "-m", save(ADD), "--json", "-"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2 and b"No space left" in done.stderr


def test_a_pipe_that_nobody_reads():
    assert (
        without_a_reader("-m", save(ADD), "--test-model", save(FAR, "far.onnx"), "--print-output", "-l", "debug") == 1
    )
    Path("suite.yaml").write_text("cases: [model.onnx, far.onnx]")
    assert without_a_reader("suite", "suite.yaml") == 0 and list(outcomes().values()) == ["passed"] * 2
