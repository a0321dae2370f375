"""Every backend through the same seam: the built-in ones, and a stand-in plug-in with a float16 device."""

import ast
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ADD, ROOT, cases, floats, need, parse, save, save_data, suite

from checkmodel import UsageError, check
from checkmodel.backends import registry
from checkmodel.graph import model as model_file

NEGATED = "(float[n,3] x) => (float[n,3] y) { a = Add(x, x) y = Neg(a) }"
WITH_EXTRAS = ("c", "iree", "openvino", "tvm")
NAMES = [pytest.param(name, marks=[pytest.mark.full] if name in WITH_EXTRAS else []) for name in registry.BUILT_IN]


@pytest.fixture(params=[*NAMES, "standin-half", pytest.param("real onnx-mlir", marks=pytest.mark.full)])
def name(request):
    fixture = {"onnx-mlir": "standin", "real onnx-mlir": "real_onnx_mlir", "standin-half": "half_device"}
    if request.param in fixture:
        request.getfixturevalue(fixture[request.param])
    name = request.param.removeprefix("real ")
    need(registry.status_of(name)[0], f"the {name} backend")
    return name


def test_it_reads_its_own_levels_and_refuses_an_unknown_flag(name):
    kind, model = registry.find(name), model_file.load(save(NEGATED), Path())
    assert kind.name == name
    for level in kind.levels:
        flags = kind.flags_in_dialect([kind.levels[0], level])
        assert (flags.level, flags.paths, flags.with_paths(str.upper)) == (level, [], (kind.levels[0], level))
    builds = [registry.create(kind, (level,), None, model) for level in kind.levels]
    assert len({repr(build.settings()) for build in builds}) == len(builds)
    devices = filter(None, (build.describe_device() for build in builds))  # OpenVINO picks bfloat16 on some CPUs
    assert all(build.version for build in builds) and not any(device.needs_work for device in devices)
    with pytest.raises(UsageError, match="no-such-flag"):
        check(model.path, ref_backend="ort", test_backend=name, test="--no-such-flag")


def test_it_computes_several_shapes_and_is_known_again(name):
    model, lowest = save(NEGATED), registry.find(name).levels[:1]
    for number, rows in enumerate((1, 5, 1)):
        save_data(f"data/test_data_set_{number}", [x := floats(rows, 3, seed=number)], [-2 * x])
    first, again = (check(model, backend=name, test=lowest, golden="data", rtol=1e-6, atol=0) for _ in range(2))
    assert first.passed and again.passed and [output.total for output in again.outputs] == [3, 15, 3]
    assert first.test.identity == again.test.identity is not None
    assert (first.test.cached, again.test.cached) == (False, registry.find(name).has_builds)


@pytest.mark.full
def test_a_fault_is_diagnosed_on_it(name):
    wrong = parse(NEGATED.replace("Neg(a)", "Identity(a)"))
    sides = {"ref_backend": "ort", "test_backend": name, "test": registry.find(name).levels[:1]}
    (culprit,) = check(parse(NEGATED), test_model=wrong, trials=1, reproducer="repro", **sides).diagnosis.culprits
    assert (culprit.nodes, culprit.kind, culprit.reproducer) == (["y"], "wrong-code", "repro/1")


def test_a_plug_ins_guilty_pass_is_named_in_its_own_words(half_device):
    diagnosis = check(parse(NEGATED), backend="standin-half", diagnose=True).diagnosis
    (culprit,) = diagnosis.culprits
    assert (culprit.nodes, culprit.flags, culprit.level) == (["y"], ["DropNeg"], "--opt=full")
    assert diagnosis.workaround == "--without=DropNeg"


def test_a_plug_ins_device_is_diagnosed_in_its_own_format_and_gets_its_own_config(half_device):
    text = """(float[4,8] x) => (float[4,8] y) {
        a = MatMul(x, large) b = MatMul(x, small) c = Tanh(b) y = Add(a, c) }"""
    model = save(text, weights={"large": floats(8, 8, scale=50), "small": floats(8, 8, scale=0.1)})
    options = {"backend": "standin-half", "rtol": 0, "atol": 1e-3}
    result = check(model, extra="--npu", reproducer="repro", **options)
    (culprit,) = result.diagnosis.culprits
    assert (culprit.kind, culprit.flags, result.diagnosis.keep_on_cpu) == ("precision-loss", ["--npu"], ["a"])
    assert "float16" in culprit.evidence and not re.search("NNPA|DLFloat16", str(result))
    assert result.diagnosis.workaround == "--plan=repro/plan.txt"
    cured = check(model, extra=f"--npu {result.diagnosis.workaround}", **options)
    assert cured.passed and cured.test.accelerator.nodes_on == ["b", "c"]


def test_a_fault_beside_a_plug_ins_device_is_not_called_precision_loss(half_device):
    model = parse("(float[4,8] x) => (float[4,8] y) { a = Tanh(x) y = Neg(a) }")
    (culprit,) = check(model, backend="standin-half", test="--opt=full --npu", diagnose=True).diagnosis.culprits
    assert (culprit.kind, culprit.nodes, culprit.flags) == ("wrong-code", ["y"], ["DropNeg"])


def test_a_plug_ins_idle_device_and_its_missing_kernel(half_device):
    idle = check(parse(ADD), backend="standin-half", extra="--npu")
    assert (idle.status, idle.message) == (
        "inconclusive",
        "the test side asks for HalfNPU, but no node was placed on it",
    )
    assert check(parse(ADD.replace("Add", "Sub")), ref_backend="ort", test_backend="standin-half").failure.unsupported


@pytest.mark.full
def test_a_plug_ins_config_file_is_found_beside_a_suite_and_goes_into_its_reproducer(half_device):
    save(NEGATED, "team/model.onnx")
    Path("team/plan.txt").write_text("a")
    text = "cases: [{model: model.onnx, backend: standin-half, ref: --plan plan.txt, extra: --opt=full}]"
    assert suite(text, "--diagnose", path="team/suite.yaml").code == 1
    reproducer = cases()["model.onnx"]["diagnosis"]["culprits"][0]["reproducer"]
    shutil.rmtree("team")
    assert subprocess.run([f"{reproducer}/run.sh"], capture_output=True).returncode == 1


def test_no_code_above_the_backends_names_a_compiler_an_accelerator_or_a_flag():
    names = re.compile(
        r"nnpa|dlfloat|onnx.mlir|omconfig|iree|openvino|tvm|\bort\b|maccel|march|shapeInformation|config-file|^-O\d",
        re.I,
    )
    package, found = ROOT / "checkmodel", []
    layers = ("api", "checking", "cli", "diagnose", "execution", "report", "suite")
    for path in (path for layer in layers for path in (package / layer).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            text = node.value if isinstance(node, ast.Constant) else getattr(node, "id", getattr(node, "attr", ""))
            if isinstance(text, str) and names.search(text) and "examples:\n" not in text:  # of --help
                found.append((path.name, text))
    assert found == []
