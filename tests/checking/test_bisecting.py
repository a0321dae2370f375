"""--bisect-for."""

import subprocess
from pathlib import Path

import pytest
from helpers import ADD, COMMAND, call, save

CHECK = ["-m", "model.onnx", "--test-model", "repository/built.onnx"]
SOUGHT, SMALLER = ADD.replace("{1}", "{50}"), ADD.replace("{1}", "{1.5}")
BROKEN = ADD.replace("Add(x, one)", "Add(x, nothing)")


def git(*words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(["git", "-C", "repository", *identity, *words], capture_output=True, text=True, check=True)


@pytest.fixture
def sought():
    save(ADD)
    save(SOUGHT, "repository/built.onnx")
    assert call(*CHECK, "--json", "sought.json").code == 1


@pytest.mark.full
def test_git_bisect_steps_around_commits_that_are_broken_in_other_ways(sought):
    git("init")
    for number, text in enumerate([ADD, ADD, BROKEN, SMALLER, None, SMALLER, ADD, SOUGHT, SOUGHT]):
        save(text, "repository/built.onnx") if text else Path("repository/built.onnx").unlink()
        git("add", "--all")
        git("commit", "--allow-empty", "-m", f"commit {number}")
    git("bisect", "start", "HEAD", "HEAD~8")
    command = [*COMMAND, "-m", "../model.onnx", "--test-model", "built.onnx", "--no-save-ref"]
    git("bisect", "run", *command, "--bisect-for", "../sought.json")
    assert git("log", "-1", "--format=%s", "refs/bisect/bad").stdout == "commit 7\n"
    assert "# skip:" in git("bisect", "log").stdout


def test_the_exit_codes(sought):
    for text, code in ((ADD, 0), (SOUGHT, 1), (SMALLER, 125), (BROKEN, 125)):
        save(text, "repository/built.onnx")
        assert call(*CHECK, "--bisect-for", "sought.json").code == code
    assert call(*CHECK, "--bisect-for", "sought.json", "--no-such-option").code == 125


def test_the_sought_result_must_be_a_failure_and_is_never_replaced(sought):
    text = Path("sought.json").read_text()
    done = call(*CHECK, "--bisect-for", "sought.json", "--json", "sought.json")
    assert done.code == 125 and "would replace" in done.err and Path("sought.json").read_text() == text
    call("-m", "model.onnx", "--json", "good.json")
    done = call(*CHECK, "--bisect-for", "good.json")
    assert done.code == 125 and "one failed check" in done.err
