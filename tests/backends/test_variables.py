"""Variables of the environment that a runtime reads."""

from pathlib import Path

import numpy as np
import pytest
from bugs import model_with
from helpers import ADD, FAR, codes, compiles, floats, need, parse, save

from checkmodel import check
from checkmodel.api.execute import execute
from checkmodel.backends import registry
from checkmodel.execution.processes import Processes
from checkmodel.execution.runner import Runner
from checkmodel.values import options

FLASH = "ORT_DISABLE_FLASH_ATTENTION"
ATTENTION = (
    """(float[1,64,16] x) => (float[1,64,16] y) { y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x) }"""
)


def test_one_that_changes_outputs_reaches_neither_the_cache_nor_a_used_worker_of_another_value(monkeypatch):
    model = parse(ATTENTION)
    model.opset_import.add(domain="com.microsoft", version=1)
    settings = {"model": save(model), "backend": "ort", "inputs": [floats(1, 64, 16)], "rtol": 0, "atol": 0}
    case, outputs = options.make_case(options.read_all(settings)), []

    def keep(checked):
        outputs.append(checked.evidence.ran.test.outputs[0]["y"].numpy().copy())

    with Processes() as processes:
        for value in ("0", "1"):
            monkeypatch.setenv(FLASH, value)
            result = execute(case, Runner(processes), inspect=keep)
            assert result.passed and not result.reference.cached and result.test.hidden_flags == [f"{FLASH}={value}"]
    assert not np.array_equal(*outputs)


def test_a_reproducer_sets_them_again_and_nothing_shows_another_programs(monkeypatch):
    for name, value in {FLASH: "1", "OMP_NUM_THREADS": "3", "ORT_HTTP_PASSWORD": "hunter2"}.items():
        monkeypatch.setenv(name, value)
    result = check(parse(ADD), test_model=parse(FAR), backend="ort", reproducer="repro")
    for name in ("run.sh", "compile.sh"):
        assert {f"export {FLASH}=1", "export OMP_NUM_THREADS=3"} <= set(Path("repro/1", name).read_text().splitlines())
    assert "hunter2" not in str(result.to_json())
    assert not any(b"hunter2" in path.read_bytes() for path in Path("repro").rglob("*") if path.is_file())


def test_none_overrules_the_flags(monkeypatch):
    monkeypatch.setenv("ORT_LOAD_CONFIG_FROM_MODEL", "1")
    result = check(model_with("layer-norm"), backend="ort")
    assert result.status == "mismatch" and "option-unused" in codes(result)


@pytest.mark.parametrize(
    ("backend", "name", "value"),
    [
        ("ort", "OMP_NUM_THREADS", "3"),
        ("ort", "ORT_OF_A_LATER_RELEASE", "1"),
        ("reference", "OPENBLAS_NUM_THREADS", "3"),
        pytest.param("openvino", "ONEDNN_DEFAULT_FPMATH_MODE", "STRICT", marks=pytest.mark.full),
        pytest.param("tvm", "TVM_NUM_THREADS", "1", marks=pytest.mark.full),
        pytest.param("iree", "IREE_PY_RUNTIME_FLAGS", "--task_topology_group_count=1", marks=pytest.mark.full),
        pytest.param("c", "OMP_NUM_THREADS", "3", marks=pytest.mark.full),
    ],
)
def test_each_backends_are_part_of_its_identity(monkeypatch, backend, name, value):
    need(registry.status_of(backend)[0], f"the {backend} extra")
    x = floats(2, 3)
    given = {"backend": backend, "inputs": [x], "golden": [x + 1]}
    monkeypatch.delenv(name, raising=False)
    before = check(parse(ADD), **given)
    monkeypatch.setenv(name, value)
    after = check(parse(ADD), **given)
    assert before.passed and after.passed and before.test.identity != after.test.identity
    assert after.test.cached == registry.find(backend).has_builds


def test_other_threads_run_a_build_again_without_compiling_it_or_warning(standin, monkeypatch):
    results = []
    for threads in ("1", "2"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        results.append(check(save(ADD), test="-O1"))
    assert not results[1].reference.cached and compiles(standin) == 2 and "hidden-flags" not in codes(results[1])
