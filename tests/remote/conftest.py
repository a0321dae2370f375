import shutil

import pytest
from far_host import SSHD, FarHost, bare_python
from helpers import need


@pytest.fixture(scope="session")
def python_with_ort(tmp_path_factory):
    return bare_python(tmp_path_factory.mktemp("python"), "onnxruntime")


@pytest.fixture
def start_host(tmp_path, monkeypatch, python_with_ort):
    """Starts the machine `far`, whose Python has only NumPy and ONNX Runtime."""
    need(SSHD and shutil.which("ssh"), "ssh and sshd")
    started = []

    def start(python=python_with_ort, **variables):
        started.append(host := FarHost(tmp_path / "far", python, **variables))
        monkeypatch.setenv("CHECKMODEL_SSH", host.ssh)
        return host

    yield start
    for host in started:
        host.stop()


@pytest.fixture
def far(start_host):
    return start_host()


@pytest.fixture
def far_with_standin(start_host, standin, monkeypatch):
    """Only that machine has the stand-in for onnx-mlir."""
    monkeypatch.delenv("ONNX_MLIR_HOME")
    return start_host(ONNX_MLIR_HOME=standin)
