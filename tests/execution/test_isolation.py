"""Compilers that crash, hang or flood, and checks that are killed, crowded or out of room."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import ADD, COMMAND, ENDLESS, marked_processes, need, run, save, saved, wait_until

pytestmark = pytest.mark.full


@pytest.fixture
def start(tmp_path):
    """Starts the command so that all its descendants can be found, and checks that none is left."""
    marker = f"checkmodel-test-{tmp_path.name}-{os.getpid()}"
    (tmp_path / "tmp").mkdir()
    started = []

    def popen(*words):
        variables = {**os.environ, "MARKER": marker, "TMPDIR": str(tmp_path / "tmp")}
        command = [*COMMAND, *map(str, words)]
        started.append(subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE))
        return started[-1]

    yield popen
    for process in started:
        process.kill()  # only a test that failed leaves one
    wait_until(lambda: not marked_processes(marker) and not list((tmp_path / "tmp").glob("checkmodel-*/*")), 20)


@pytest.mark.parametrize(
    ("flag", "stage", "symptom", "words"),
    [
        ("--standin-compile=error", "compile", "error", "the stand-in gives up"),
        ("--standin-compile=crash", "compile", "crash", "Assertion `stand-in' failed"),
        ("--standin-run=error", "run", "error", "Invalid argument"),
        ("--standin-run=crash", "run", "crash", "SIGSEGV"),
        ("--standin-run=kill", "run", "crash", "out of memory"),
    ],
)
def test_a_failure_is_a_result(standin, flag, stage, symptom, words):
    done = run("-m", save(ADD), f"-t={flag}")
    assert (done.code, *(done.json["failure"][key] for key in ("side", "stage", "symptom"))) == (
        3,
        "test",
        stage,
        symptom,
    )
    assert words in done.out


@pytest.mark.parametrize("stage", ["compile", "run"])
def test_a_hang_ends_at_the_deadline_with_all_its_children(standin, start, stage):
    assert start("-m", save(ADD), f"-t=--standin-{stage}=hang", "--timeout", 5, "--json", "r.json").wait() == 3
    failure = json.loads(Path("r.json").read_text())["failure"]
    assert (failure["stage"], failure["symptom"]) == (stage, "timeout")


def test_a_compiler_that_hangs_whatever_it_is_asked_leaves_no_child(standin, start):
    (standin / "bin/onnx-mlir").write_text("#!/bin/sh\nsleep 600 &\nsleep 600\n")
    assert start("-m", save(ADD), "--timeout", 1).wait() == 5


def test_a_compiler_that_hangs_when_asked_its_version_does_not_outlive_a_sigkill(standin, start):
    (standin / "bin/onnx-mlir").write_text("#!/bin/sh\nsleep 0.5\ntouch hanging\nsleep 600\n")
    process = start("-m", save(ADD))
    wait_until(Path("hanging").exists)
    process.kill()
    assert process.wait() == -signal.SIGKILL


def test_a_real_runtime_that_never_ends(start):
    assert start("-m", save(ENDLESS), "--timeout", 3).wait() == 5


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_child_outlives_a_signal(standin, start, number):
    process = start("-m", save(ADD), "-r=--standin-run=hang", "-t=--standin-compile=hang", "--json", "r.json")
    wait_until(Path("hanging").exists)
    process.send_signal(number)
    errors = process.communicate()[1].decode()
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number and errors.endswith("checkmodel: error: interrupted\n")
        assert json.loads(Path("r.json").read_text())["status"] == "error"


@pytest.mark.parametrize("words", [("-m", "model.onnx", "-r=--standin-compile=hang"), ("suite", "suite.yaml")])
def test_a_signal_that_lands_on_another_thread_is_not_lost(standin, start, words):
    save(ADD)
    Path("suite.yaml").write_text("cases: [{model: model.onnx, ref: --standin-compile=hang}]")
    process = start(*words)
    wait_until(Path("hanging").exists)
    wait_until(lambda: len(list(Path("cache").glob("*/entries/*/files/model.so"))) == 1)
    time.sleep(2)  # until the test side has run, and the main thread only waits
    # Linux offers a signal first to the thread whose number it was sent to.
    os.kill(max(int(task.name) for task in Path(f"/proc/{process.pid}/task").iterdir()), signal.SIGTERM)
    assert process.wait(60) == 143


def test_a_signal_that_lands_in_a_finaliser_is_not_lost():
    Path("inputs.py").write_text(
        "import signal, time\n"
        "class Doomed:\n"
        "    def __del__(self): signal.raise_signal(signal.SIGTERM)\n"
        "Doomed()\n"
        "time.sleep(30)\n"
    )
    assert run("-m", save(ADD), "--load-ref-from-numpy", "inputs.py").code == 143


@pytest.mark.parametrize("disguise", ["raise", "raise ImportError"])
def test_a_signal_that_breaks_numpys_import_still_replaces_a_green_report(monkeypatch, disguise):
    assert run("-m", save(ADD), "--json", "r.json").code == 0
    Path("standin").mkdir()
    Path("standin/numpy.py").write_text(
        f"import signal\ntry: signal.raise_signal(signal.SIGTERM)\nexcept BaseException: {disguise}\n"
    )
    monkeypatch.setenv("PYTHONPATH", "standin")
    assert run("-m", "model.onnx", "--json", "r.json").code == 143
    assert json.loads(Path("r.json").read_text())["message"] == "interrupted"


def test_debug_shows_a_compilers_output_while_it_runs(standin, start):
    process = start("-m", save(ADD), "-t=--standin-warn --standin-run=hang", "-l", "debug")
    assert any(line == b"[test] Warning: the stand-in is uneasy\n" for line in process.stderr)
    process.terminate()
    assert process.wait() == 143


@pytest.mark.parametrize("level", ["info", "debug"])
def test_a_flood_of_bad_bytes_harms_nothing(standin, level):
    done = run("-m", save(ADD), "-t=--standin-compile=flood", "-l", level)
    assert done.code == 0 and "\x1b" not in done.err and len(done.err) < 10**7


def test_checks_killed_at_random_moments_leave_nothing_half_written(standin, start):
    model, dice = save("(float[300000] x) => (float[300000] y) <float one = {1}> { y = Add(x, one) }"), random.Random(0)
    began = time.monotonic()
    assert run("-m", model, "--trials", 2).code == 0
    whole = time.monotonic() - began
    for seed in range(8):
        process = start("-m", model, "--trials", 2, "--seed", seed, "-t", f"-O{seed % 4}")
        time.sleep(dice.uniform(0.2, 1) * whole)
        process.kill()
        process.wait()
        assert run("-m", model, "--skip-ref", "--backend", "ort", "--atol", 0, "--rtol", 0).code == 0
    words = ("-m", model, "--trials", 2, "--seed", 3, "-t")
    assert [run(*words, flag).code for flag in ("-O2", "--standin-wrong=Add")] == [0, 1]


def test_eight_checks_share_one_folder_and_one_cache(standin, start):
    model = save(ADD)
    processes = [
        start("-m", model, "--seed", seed, "-t", "--standin-wrong=Add" if seed % 2 else "-O3") for seed in range(8)
    ]
    assert [process.wait() for process in processes] == [0, 1] * 4
    assert np.array_equal(saved("output_0"), saved("input_0") + 1)
    assert len((standin / "calls.log").read_text().splitlines()) == 3


@contextlib.contextmanager
def small_disk(kilobytes):
    Path("disk").mkdir()
    mounted = (
        os.geteuid() == 0
        and subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={kilobytes}k", "tmpfs", "disk"]).returncode == 0
    )
    if not mounted:
        pytest.skip("needs the right to mount a small file system")
    try:
        yield Path("disk").absolute()
    finally:
        subprocess.run(["umount", "-l", "disk"], check=True)


def test_a_full_disk_is_named_and_loses_nothing():
    model = save("(float[n] x) => (float[n] y) { y = Exp(x) }")
    with small_disk(256) as disk:
        assert run("-m", model, "-s", disk / "ref").code == 0
        big = ("-m", model, "--shape-info", "0:200000")
        unsaved = run(*big, "-s", disk / "ref")
        assert unsaved.code == 0 and f"not saved: {disk / 'ref'}: No space left" in unsaved.out
        assert run("-m", model, "-s", disk / "ref", "--skip-ref").code == 0
        run(*big, env={**os.environ, "TMPDIR": str(disk)}).refuses("No space left")
        uncached = run(*big, "--cache-dir", disk / "cache")
        assert uncached.code == 0 and "not-saved" in uncached.warnings


def test_a_report_that_cannot_be_written_is_an_error():
    need(Path("/dev/full").exists(), "/dev/full")
    done = run("-m", save(ADD), "--junit", "/dev/full")
    done.refuses("/dev/full", "No space left")
