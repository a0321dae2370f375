"""A slow side: its sets are spread over the cores, and what they show is told early and kept."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import COMMAND, codes, parse, save, wait_until

import checkmodel
from checkmodel.checking import loop
from checkmodel.execution import pacing
from checkmodel.system import host

# Each flag names the numbers of rows on which it acts. The first four sets have 1, 7, 517 and 1.
SCRIPTED = """
import os, time
from pathlib import Path
import checkmodel

class Scripted(checkmodel.Backend):
    name, levels = "scripted", ("-O0", "-O1")

    def configure(self, model):
        self.version, flags = "0", self.flags_in_dialect(self.flags)
        self.script = {flag.name: [int(rows) for rows in flag.value.split(",")] for flag in flags if not flag.level}

    def compile(self, job):
        return checkmodel.Program(__name__, {"log": f"{os.getcwd()}/log{self.flags[0]}", **self.script})

def load(options):
    log, done = Path(options["log"]), []

    def run(inputs):
        x = inputs["x"].numpy()
        acts = {name for name, rows in options.items() if name != "log" and len(x) in rows}
        with log.open("a") as stream:
            print(os.getpid(), len(x), file=stream)
        while "hang" in acts or ("wait" in acts and len(set(log.read_text().split()[::2])) < 2):
            time.sleep(0.01)
        if "crash" in acts or ("cold" in acts and not done):
            os.abort()
        if "decline" in acts:
            raise NotImplementedError("not so many rows")
        done.append(len(x))
        return {"y": -x + ("wrong" in acts)}

    return run
"""


@pytest.fixture(autouse=True)
def model(install_plugin):
    install_plugin("scripted", "scripted:Scripted", SCRIPTED)
    save(parse("(float[batch,4] x) => (float[batch,4] y) { y = Neg(x) }"))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(pacing, "SLOW_SECONDS", 0.04)
    monkeypatch.setattr(loop, "_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(host, "cores", lambda: 8)


def check(ref="", test="", **settings):
    return checkmodel.check("model.onnx", f"-O0 {ref}", f"-O1 {test}", backend="scripted", **settings)


def rows_by_process(level):
    found = {}
    for line in Path(f"log{level}").read_text().splitlines():
        found.setdefault(line.split()[0], []).append(int(line.split()[1]))
    return list(found.values())


def figures(result):
    return [(output.trial, output.passed, output.mismatched, output.max_abs, output.atol) for output in result.outputs]


def test_a_quick_side_runs_all_sets_in_one_loaded_build():
    result = check()
    assert result.passed
    assert [len(rows) for rows in rows_by_process("-O1")] == [len(result.input_sets)]


def test_a_slow_side_is_spread_and_gives_the_same_result(impatient):
    slow = check("--wait=1", "--wait=1 --wrong=517", trials=5)
    reference, test = rows_by_process("-O0"), rows_by_process("-O1")
    assert len(reference) > 1 and len(test) > 1
    assert sorted(rows for own in reference for rows in own) == [1, 1, 7, 68, 517]
    assert test[0][:2] == [1, 7]  # so that what one run leaves behind still shows
    assert slow.status == "mismatch" and slow.failing_trial == 2
    assert figures(slow) == figures(check("", "--wrong=517", trials=5))


@pytest.mark.full
@pytest.mark.parametrize("settings", [{"n_iteration": 2}, {}])
def test_no_copy_starts_in_a_timed_check_or_without_a_free_core(impatient, monkeypatch, settings):
    monkeypatch.setattr(host, "cores", lambda: 8 if settings else 1)
    result = check("", "--wait=1", trials=4, timeout=1.5, **settings)
    assert (result.failure.symptom, result.failure.trial) == ("timeout", 0)


@pytest.mark.full
def test_the_first_build_has_the_last_word_on_a_set_that_fails_in_a_copy(impatient):
    result = check("", "--wait=1 --cold=517", trials=3)
    assert result.passed and "compiler-warning" in codes(result)


def test_a_crash_does_not_hide_an_earlier_mismatch():
    result = check("", "--wrong=7 --crash=68")
    assert (result.status, result.failure.trial) == ("test-failed", 4)
    assert "y differed in trial 1 (large), by up to 1" in str(result)
    assert "earlier-mismatch" not in codes(check("", "--crash=68"))


@pytest.mark.full
def test_a_size_that_a_backend_declines_fails_only_where_it_was_asked_for():
    result = check("", "--decline=517")
    assert result.passed and "inputs-rejected" in codes(result)
    assert "long" not in [own.name for own in result.input_sets]
    assert len(result.outputs) == len(result.input_sets)
    assert check("", "--decline=517 --wrong=68").status == "mismatch"
    assert check("", "--decline=517", thorough=True).status == "test-failed"


def test_a_timed_default_check_repeats_only_the_first_set_in_full():
    result = check(n_iteration=5)
    [rows] = rows_by_process("-O1")
    assert result.passed and rows[:7] == [1] * 5 + [7] * 2
    assert len(rows) == 5 + 2 * (len(result.input_sets) - 1)


@pytest.mark.full
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_failure_is_told_at_once_and_outlives_an_interrupt(number):
    words = ["-m", "model.onnx", "--backend", "scripted", "-t", "-O1 --wrong=1 --hang=7", "--json", "r.json"]
    with (
        Path("err").open("w") as err,
        subprocess.Popen(
            [*COMMAND, *words, "--junit", "r.xml"], stdout=subprocess.PIPE, stderr=err, text=True
        ) as child,
    ):
        try:
            wait_until(lambda: "set 1 of 10 (first) has failed in y" in Path("err").read_text())
        finally:
            child.send_signal(number)
        out = child.stdout.read()
    result = json.loads(Path("r.json").read_text())
    assert child.returncode == 128 + number
    assert result["status"] == "mismatch" and [output["trial"] for output in result["outputs"]] == [0]
    assert all("interrupted after 1 of 10 input sets" in text for text in (out, Path("r.xml").read_text()))
    assert not Path("check-ref").exists()


def test_an_interrupted_check_is_no_pass(impatient, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_announce", interrupt)  # which follows the judging of the first set
    with pytest.raises(KeyboardInterrupt):
        check("", "--hang=7", json="r.json")
    result = json.loads(Path("r.json").read_text())
    assert result["status"] == "error" and [output["passed"] for output in result["outputs"]] == [True]
