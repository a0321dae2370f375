import pytest


@pytest.fixture
def far(start_host):
    return start_host()


@pytest.fixture
def far_with_standin(start_host, standin, monkeypatch):
    """Only that machine has the stand-in for onnx-mlir."""
    monkeypatch.delenv("ONNX_MLIR_HOME")
    return start_host(ONNX_MLIR_HOME=standin)
