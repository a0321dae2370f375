"""Suites on a real Dask scheduler and workers, on loopback."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from bugs import model_with
from helpers import ADD, COMMAND, ENDLESS, cases, floats, marked_processes, need, run, save, save_data, wait_until

pytestmark = pytest.mark.full

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes, self.marker = folder, [], f"dask-test-{folder.parent.name}-{os.getpid()}"
        folder.mkdir()
        self._start("scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", "scheduler.json")
        wait_until(
            lambda: (folder / "scheduler.json").exists() and (folder / "scheduler.json").read_text().endswith("}")
        )
        self.address = json.loads((folder / "scheduler.json").read_text())["address"]

    def _start(self, *words):
        variables = {**os.environ, "MARKER": self.marker, "CHECKMODEL_CACHE_DIR": str(self.folder / "cache")}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.processes.append(subprocess.Popen(["dask", *words], cwd=self.folder, env=variables, **quiet))
        return self.processes[-1]

    def add_worker(self):
        """It has a working folder of its own, where the suite's relative paths lead nowhere."""
        return self._start("worker", self.address, *LOOPBACK, "--nthreads", "1", "--no-nanny")

    def size(self):
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            return len(client.nthreads())

    def children(self):
        return set(marked_processes(self.marker)) - {process.pid for process in self.processes}


@pytest.fixture
def cluster(tmp_path):
    need(shutil.which("dask"), "the dask extra")
    started = Cluster(tmp_path / "elsewhere")
    yield started
    for process in started.processes:
        process.kill()
        process.wait()
    wait_until(lambda: not started.children())


def comparable(folder):
    def steady(value):
        if isinstance(value, dict):
            return {
                key: steady(item)
                for key, item in value.items()
                if key not in ("started", "seconds", "cached", "reproducer", "identity", "timing")
            }
        return [steady(item) for item in value] if isinstance(value, list) else value

    return steady(cases(folder))


def test_a_cluster_that_loses_a_worker_gives_the_results_of_a_local_run(cluster):
    for number in range(24):
        save(ADD.replace("{1}", f"{{{number}}}"), f"models/m{number}.onnx")
    save(model_with("relu-clip"), "models/bug.onnx")
    save(ADD, "zoo/model.onnx")
    save_data("zoo/test_data_set_0", [floats(2, 3)], [floats(2, 3) + 1])
    for number in range(3):
        save_data(f"samples/test_data_set_{number}", [floats(2, 3, seed=number)], [])
    Path("nnpa.json").write_text('{"compile_options": ["--march=z17"]}')
    flags = "--maccel=NNPA --config-file=nnpa.json"
    Path("suite.yaml").write_text(
        f"cases: [models/*, zoo, {{name: nnpa, model: zoo/model.onnx, extra: {flags}, save-ref: kept}},"
        " {name: samples, model: zoo/model.onnx, inputs: samples, require: cosine>=0.99}]"
    )
    assert run("suite", "suite.yaml", "--out", "local", "--diagnose").code == 1
    shutil.rmtree("kept")
    doomed = cluster.add_worker()
    command = [*COMMAND, "suite", "suite.yaml", "--out", "remote", "--diagnose", "--scheduler", cluster.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline()
        doomed.kill()
        cluster.add_worker()
        try:
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 1 and b"Traceback" not in errors, errors
    assert comparable("remote") == comparable("local") and cases("remote")["samples"]["samples"]["count"] == 3
    assert (
        subprocess.run(
            [cases("remote")["models/bug.onnx"]["diagnosis"]["culprits"][0]["reproducer"] + "/run.sh"],
            capture_output=True,
        ).returncode
        == 3
    )
    assert run("-m", "zoo", "--skip-ref", "-s", "kept").code == 0

    (first,) = Path("remote/reproducers").glob("*/1/README.md")
    first.write_text("my notes")
    again = run(*command[len(COMMAND) :], "--rerun-failed")
    assert again.code == 1 and "kept from the earlier run: 26 cases" in again.out
    second = Path(cases("remote")["models/bug.onnx"]["diagnosis"]["culprits"][0]["reproducer"])
    assert first.read_text() == "my notes" and second.name == "2" and (second / "run.sh").is_file()


def test_no_worker_is_an_error_and_an_interrupt_stops_remote_children(cluster):
    save(ENDLESS)
    Path("suite.yaml").write_text("cases: [model.onnx]")
    words = ("suite", "suite.yaml", "--scheduler", cluster.address)
    run(*words, "--worker-wait", 2).refuses("no usable worker")
    worker = cluster.add_worker()
    with subprocess.Popen([*COMMAND, *words]) as process:
        wait_until(cluster.children)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    wait_until(lambda: not cluster.children())
    with subprocess.Popen([*COMMAND, *words, "--worker-wait", "3"], stderr=subprocess.PIPE) as process:
        wait_until(cluster.children)
        worker.kill()
        assert b"no usable worker" in process.communicate(timeout=120)[1] and process.returncode == 2
    cluster.processes[0].kill()
    run(*words, "--worker-wait", 2).refuses("cannot reach", cluster.address)


def test_a_client_that_is_killed_leaves_no_child_on_a_worker(cluster):
    save(ENDLESS)
    Path("suite.yaml").write_text("cases: [model.onnx]")
    cluster.add_worker()
    with subprocess.Popen([*COMMAND, "suite", "suite.yaml", "--scheduler", cluster.address]) as process:
        wait_until(lambda: len(cluster.children()) >= 2)
        process.kill()
    wait_until(lambda: not cluster.children())
    save(ADD)
    assert run("suite", "suite.yaml", "--scheduler", cluster.address).code == 0


def test_a_hunt_runs_on_the_workers_and_its_reproducers_come_home(planted, cluster):
    cluster.add_worker()
    Path("own.idioms").write_text("shift (float[4,4] x) => (y) <float[4] c> { y = Sub(x, c) }")
    sides = ["--backend", "standin-planted", "-t", "-O1 --plant=commute --log=compiles"]
    done = run(
        "hunt", *sides, "--idioms", "own.idioms", "--only-given", "--models", 200, "--scheduler", cluster.address
    )
    (culprit,) = cases()["Commute: operands of Sub"]["diagnosis"]["culprits"]
    assert done.code == 1 and (cluster.folder / "compiles").exists() and not Path("compiles").exists()
    assert subprocess.run([Path(culprit["reproducer"], "run.sh")], capture_output=True).returncode == 1
    wait_until(lambda: not cluster.children())


FREEZING = """
import os, pathlib, signal, sys
from planted import Planted

class Freezing(Planted):
    name = "standin-freezing"

    def configure(self, model):
        super().configure(model)
        # The first Dask worker to get here stops. In a hunt, that is this process's parent.
        job = "hunt" if sys.argv[0].endswith("start_worker.py") else "suite"
        if "MARKER" in os.environ and job == pathlib.Path("job").read_text():
            try:
                pathlib.Path("frozen").mkdir()
            except FileExistsError:
                return
            os.kill(os.getppid() if job == "hunt" else os.getpid(), signal.SIGSTOP)
"""


def test_a_worker_that_freezes_costs_a_suite_and_a_hunt_only_a_retry(planted, install_plugin, cluster):
    install_plugin("standin-freezing", "freezing:Freezing", FREEZING)
    workers = [cluster.add_worker(), cluster.add_worker()]
    save(ADD)
    Path("suite.yaml").write_text("cases: [{model: model.onnx, backend: standin-freezing, test: [-O1, -O2]}]")
    Path("own.idioms").write_text("shift (float[4,4] x) => (y) <float[4] c> { y = Sub(x, c) }")
    hunt = ("hunt", "--backend", "standin-freezing", "--idioms", "own.idioms", "--only-given", "--models", 3)
    wait_until(lambda: cluster.size() == 2)
    for job in (("suite", "suite.yaml"), hunt):
        (cluster.folder / "job").write_text(job[0])
        done = run(*job, "--out", job[0], "--scheduler", cluster.address, "--worker-wait", 3)
        assert done.code == 0 and "lost" not in done.out, done.out + done.err
        (cluster.folder / "frozen").rmdir()
        for worker in workers:
            worker.send_signal(signal.SIGCONT)
    assert [case["status"] for case in cases("suite").values()] == ["pass", "pass"]
