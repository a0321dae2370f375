"""The Python API."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from bugs import model_with
from helpers import ADD, EXAMPLE, floats, parse

import checkmodel


def test_check_is_silent_and_writes_only_to_the_cache(capfd):
    model = onnx.load(EXAMPLE)
    before = model.SerializeToString()
    result = checkmodel.check(model, ref="-O0", extra="--maccel=NNPA", atol=1e-5)
    assert result.passed and result.status == "pass" and result.outputs[0].name == "logits"
    assert result.raise_for_status() is None and model.SerializeToString() == before
    assert capfd.readouterr() == ("", "") and [path.name for path in Path().iterdir() if path.name[0] != "."] == [
        "cache"
    ]


def test_a_failed_result_is_false_and_raises_its_report():
    result = checkmodel.check(model_with("layer-norm"), json="result.json")
    assert not result and Path("result.json").exists()
    with pytest.raises(AssertionError, match=r"(?s)worst at.*MISMATCH"):
        result.raise_for_status()


def test_an_exporters_test_is_one_line():
    x = floats(2, 3)
    checkmodel.check(parse(ADD), inputs={"x": x}, golden={"y": x + 1}).raise_for_status()
    assert checkmodel.check(parse(ADD), inputs=x, golden=np.asarray(x)).status == "mismatch"


def test_bad_arguments_raise():
    with pytest.raises(checkmodel.UsageError, match="did you mean atol"):
        checkmodel.check(EXAMPLE, atoll=1)
    with pytest.raises(checkmodel.UsageError, match="rtol"):
        checkmodel.assert_close(1.0, 1.0, rtol=-1)
    assert all(hasattr(checkmodel, name) for name in checkmodel.__all__)


@pytest.mark.full
def test_import_onnx_is_whole_after_a_check():
    code = f"""
import pickle, sys, checkmodel
assert checkmodel.check({str(EXAMPLE)!r}, extra="--maccel=NNPA").passed and "onnx" not in sys.modules
import onnx
model = pickle.loads(pickle.dumps(onnx.load({str(EXAMPLE)!r})))
onnx.checker.check_model(onnx.shape_inference.infer_shapes(model))
assert onnx.onnx_cpp2py_export.defs.has_schema("Add") and onnx.onnx_ml_pb2.ModelProto is onnx.ModelProto
assert onnx.onnx_cpp2py_export.__file__ and checkmodel.check(model, extra="--maccel=NNPA").passed
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
