"""onnx.reference's word on a check whose sides agree."""

import numpy as np
import pytest
from helpers import call, floats, need, parse, save

from checkmodel import check
from checkmodel.backends import registry
from checkmodel.execution.processes import Processes

# At every level, its Tanh is off by --error above 0.5.
BROKEN = """
import checkmodel
import numpy as np


class Broken(checkmodel.Backend):
    name = "broken"
    has_builds = False

    def configure(self, model):
        self.version = "0"

    def compile(self, job):
        error = float(self.flags_in_dialect(self.flags).value_of("error"))
        return checkmodel.Program(__name__, {"error": error}, fresh_process=False)


def load(options):
    def run(inputs):
        x = inputs["x"].numpy()
        return {"y": np.tanh(x) + np.where(x > 0.5, options["error"], 0).astype(x.dtype), "z": -x}

    return run
"""
TANH = "(float[N,8] x) => (float[N,8] y, float[N,8] z) { y = Tanh(x) z = Neg(x) }"
POOL = '(float[1,1,7] x) => (y) { y = MaxPool<kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER">(x) }'


@pytest.fixture
def broken(install_plugin):
    install_plugin("broken", "broken:Broken", BROKEN)
    return lambda error, **more: check(save(TANH), backend="broken", ref=f"--error={error}", extra="-O3", **more)


def test_a_fault_at_every_level_is_the_references(broken):
    result = broken(0.01, diagnose=True)
    assert result.status == "reference-failed" and result.exit_code == 5
    assert (
        f"onnx.reference disagrees with them on y, in the input set '{result.input_sets[result.failing_trial].name}'"
        in str(result)
    )
    assert result.failing_trial > 0  # the first set has no value above 0.5
    assert not result.diagnosis.culprits and "no flag is at fault" in result.diagnosis.notes[0]


@pytest.mark.parametrize(("error", "status"), [(0.02, "reference-failed"), (0.0002, "pass")])
def test_a_fault_in_float16_is_found_beyond_its_rounding(install_plugin, error, status):
    install_plugin("broken", "broken:Broken", BROKEN)
    model = save(TANH.replace("float", "float16"))
    assert check(model, backend="broken", ref=f"--error={error}", extra="-O3").status == status


@pytest.mark.full
def test_sides_may_add_up_in_float16_itself():
    need(registry.status_of("c")[0], "the c extra")
    model = parse("(float16[3,900] x) => (float16[3,900] y) { y = Softmax(x) }")
    assert check(model, ref_backend="ort", test_backend="c", trials=1).status == "mismatch"
    check(model, backend="c", trials=1).raise_for_status()


def test_a_looser_rule_holds_and_a_tighter_one_does_not(broken):
    assert broken(0.01, atol=0.02, rtol=0).passed
    assert broken(0.01, require="cosine>=0.99").passed
    assert broken(0.01, ignore_output="y").passed
    assert broken(2e-7, atol=0, rtol=0).passed


def test_a_saved_reference_is_asked_about_and_a_golden_is_not(broken):
    assert broken(0.01, save_ref="saved").status == "reference-failed"
    settings = {"backend": "broken", "test": "--error=0.01 -O3"}
    assert check("model.onnx", skip_ref=True, save_ref="saved", **settings).status == "reference-failed"
    assert check("model.onnx", golden="saved", **settings).passed


def test_a_pool_that_onnx_runtime_sizes_wrongly():
    done = call("-m", save(POOL))
    assert done.code == 5 and "the sides give float32[1x1x5], and onnx.reference gives float32[1x1x7]" in done.out


IMAGE, CHANNELS = "(float[2,3,4,4] x) => (y)", {name: np.array([1, 2, 3], np.float32) for name in "sbmv"}
MISREAD = {
    "old softmax": parse(f"{IMAGE} {{ y = Softmax<axis=1>(x) }}", opset=11),
    "old batch norm": parse(f"{IMAGE} {{ y = BatchNormalization(x, s, b, m, v) }}", opset=13, weights=CHANNELS),
    "ceil_mode": parse(f"{IMAGE} {{ y = AveragePool<kernel_shape=[3,3], strides=[3,3], ceil_mode=1>(x) }}"),
    "groups": parse(
        f"{IMAGE} {{ y = ConvTranspose<group=3>(x, w, b) }}", weights={"w": floats(3, 1, 1, 1), "b": floats(3)}
    ),
    "indices": parse(f"{IMAGE} {{ p, y = MaxPool<kernel_shape=[2,2]>(x) }}"),
    "random": parse(f"{IMAGE} {{ n = RandomNormalLike<seed=1.0>(x) y = Add(x, n) }}"),
    "no condition": parse(
        f"""{IMAGE} <int64 n = {{3}}> {{ y = Loop(n, "", x) <body = step (int64 i, bool go, float[2,3,4,4] v)
        => (bool more, float[2,3,4,4] w) {{ more = Identity(go) w = Add(v, v) }}> }}"""
    ),
    "a border": parse(
        '(float[1,1,2,5] x) => (y) <float[4] s = {1,1,1,0.6}> { y = Resize<nearest_mode="floor">(x, "", s) }'
    ),
    "float16 sums": parse("(float16[4000,2] x) => (y) { p = Abs(x) y = ReduceMean<axes=[0]>(p) }"),
    "an unknown operator": parse(f"{IMAGE} {{ y = GlobalLpPool(x) }}"),
}


@pytest.mark.parametrize("name", MISREAD)
def test_the_oracle_is_not_heard_where_it_is_no_witness(name):
    check(MISREAD[name]).raise_for_status()


def test_a_misread_operator_silences_only_what_depends_on_it():
    model = """(float[1,2,7] x) => (y, z) { z = Softmax<axis=1>(x)
        y = MaxPool<kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER">(x) }"""
    assert "disagrees with them on y," in check(parse(model, opset=11)).message


def test_another_runtime_that_agrees_with_the_sides_overrules_the_oracle(planted):
    assert check(parse(POOL), backend="standin-planted").passed  # it runs on ONNX Runtime, under another name


def test_a_large_model_starts_no_oracle(monkeypatch):
    loaders, take = set(), Processes.take_worker
    monkeypatch.setattr(
        Processes, "take_worker", lambda own, program: loaders.add(program.loader) or take(own, program)
    )
    model = parse("(float[1,8,H,W] x) => (y) { y = MaxPool<kernel_shape=[3,3]>(x) }")
    assert check(model, inputs={"x": floats(1, 8, 256, 256)}).passed and len(loaders) == 1
    assert check(model, inputs={"x": floats(1, 8, 8, 8)}).passed and len(loaders) == 2
