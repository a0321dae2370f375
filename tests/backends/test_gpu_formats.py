"""TF32 and float16 in the measured tolerance. These run on a stand-in for NVIDIA's providers, and on no GPU."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import EXAMPLE, ROOT, blamed, floats, need, parse, script

from checkmodel import check

pytestmark = pytest.mark.full

DENSE = """(float[n,64] x) => (float[n,16] y) <float f = {%s}> {
    a = MatMul(x, w) b = Tanh(a) c = Mul(b, f) y = MatMul(c, v)
}"""
WEIGHTS = {"w": floats(64, 64, scale=0.2), "v": floats(64, 16, seed=1)}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    need(shutil.which("cc"), "a C compiler")
    folder = tmp_path_factory.mktemp("nvidia")
    shutil.copy(ROOT / "tests/standin/nvidia.py", folder / "sitecustomize.py")
    source = ROOT / "tests/standin/libcuda.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)
    return script(folder / "python", f'PYTHONPATH={folder} LD_LIBRARY_PATH={folder} exec {sys.executable} "$@"')


@pytest.fixture
def on(python):
    return lambda model, flags, **more: check(model, backend="ort", test=flags, test_compiler=str(python), **more)


def dense(factor=1):
    return parse(DENSE % factor, weights=WEIGHTS)


def largest(result):
    return max(output.max_abs for output in result.outputs)


def test_tf32_passes_by_default_and_a_fault_of_one_percent_does_not(on):
    result = on(EXAMPLE, "--provider=CUDA --provider-option=device_id=1")
    assert result.passed and largest(result) > 1e-3 and result.test.device_format.name == "TF32"
    assert (result.test.device, result.test.emulated) == ("Stand-in GPU 1", False)
    assert result.test.identity is None  # cuDNN and cuBLAS cannot be identified, so nothing is cached
    assert on(dense(), "--provider=CUDA").passed
    assert on(dense(), "--provider=CUDA", test_model=dense(1.01)).status == "mismatch"


def test_tf32_excuses_nothing_where_it_is_off_or_no_product_is(on, monkeypatch):
    slightly = {"test_model": dense(1.0002)}
    assert on(dense(), "--provider=CUDA", **slightly).passed
    assert on(dense(), "--provider=CUDA --provider-option=use_tf32=0", **slightly).status == "mismatch"
    scaled = "(float[n,64] x) => (float[n,64] y) <float f = {%s}> { a = Tanh(x) y = Mul(a, f) }"
    assert on(parse(scaled % 1.5), "--provider=CUDA", test_model=parse(scaled % 1.5002)).status == "mismatch"
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert on(dense(), "--provider=CUDA", **slightly).status == "mismatch"


def test_a_diagnosis_blames_the_fault_and_not_tf32(on):
    result = on(dense(), "--provider=CUDA", test_model=dense(1.1), diagnose=True)
    assert [nodes for nodes, _ in blamed(result)] == [{"c"}]


def test_float16_that_an_option_asks_for(on):
    flags = "--provider=TensorRT --provider-option=trt_fp16_enable=1"
    result = on(EXAMPLE, flags)
    assert result.passed and result.test.device_format.name == "float16"
    assert on(dense(), flags, test_model=dense(1.05)).status == "mismatch"


def test_a_device_may_sum_float16_products_in_float16(on):
    def model(factor):
        weights = {"w": np.float16(floats(512, 8, scale=factor))}
        return parse("(float16[n,512] x) => (float16[n,8] y) { y = MatMul(x, w) }", weights=weights)

    assert on(model(1), "--provider=TensorRT").passed
    assert on(model(1), "--provider=TensorRT", test_model=model(1.1)).status == "mismatch"
    assert on(model(1), "--provider=CUDA", test_model=model(1.01)).status == "mismatch"  # which sums in float32
