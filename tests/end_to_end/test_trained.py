"""Trained models from Hugging Face."""

import importlib.util
from collections import Counter
from pathlib import Path

import pytest
from helpers import EXAMPLE, call, halved, need, save

from checkmodel import check
from checkmodel.tensors.protos import pb

pytestmark = pytest.mark.full

# These show only in a batch of five images, or past 256 tokens.
COSTLY = {"samples past the fourth repeat it", "positions wrap at 256"}


def load(path):
    return pb.ModelProto.FromString(path.read_bytes())


@pytest.mark.parametrize(("name", "convolutions", "sets"), [("resnet18", 20, []), ("resnet50", 53, ["--trials", "1"])])
def test_resnets_on_simulated_nnpa(trained, name, convolutions, sets):
    words = ("-m", trained(name), "-r", "-O0", "-a", "--maccel=NNPA", "--atol", "1e-5")
    done = call(*words, *sets)
    kinds = {node.name: node.op_type for node in load(trained(name)).graph.node}
    placed = Counter(kinds[node] for node in done.json["test"]["accelerator"]["nodes_on"])
    assert done.code == 0 and call(*words, "--rtol", "1e-5", "--trials", "1").code == 1
    assert [placed[op] for op in ("Conv", "Gemm", "GlobalAveragePool", "MaxPool")] == [convolutions, 1, 1, 0]


@pytest.mark.parametrize("flags", ["--march=z16", "--march=z17 --shapeInformation=-1:1x12"])
def test_minilm_needs_no_hints(trained, flags):
    result = check(trained("minilm"), extra=f"--maccel=NNPA {flags}")
    kinds = {node.name: node.op_type for node in load(trained("minilm")).graph.node}
    placed = Counter(kinds[node] for node in result.test.accelerator.nodes_on)
    assert result.passed and result.inputs[0].type == ("int64[1x12]" if "shape" in flags else "int64[1x16]")
    assert [placed[op] for op in ("MatMul", "Softmax", "ReduceMean", "Erf")] == [48, 6, 0, 6 * ("z17" in flags)]


def test_two_faults_planted_in_resnet_are_found_exactly(trained):
    model = load(trained("resnet18"))
    nodes = {node.name: node for node in model.graph.node}
    nodes["layer2.0.relu1"].op_type = "Abs"
    nodes["layer4.1.add"].op_type = "Sub"
    culprits = check(trained("resnet18"), test_model=save(model), diagnose=True, trials=1).diagnosis.culprits
    assert [(culprit.nodes, culprit.kind) for culprit in culprits] == [
        (["layer2.0.relu1"], "wrong-code"),
        (["layer4.1.add"], "wrong-code"),
    ]


def test_a_fault_planted_in_minilm_is_found_exactly(trained):
    model, name = load(trained("minilm")), "/encoder/layer.4/intermediate/intermediate_act_fn/Erf"
    next(node for node in model.graph.node if node.name == name).op_type = "Tanh"
    culprits = check(trained("minilm"), test_model=save(model), diagnose=True).diagnosis.culprits
    assert [culprit.nodes for culprit in culprits] == [[name]]


def test_resnet_on_nnpa_gets_a_small_cpu_set_that_holds_on_other_seeds(trained):
    tight = {"rtol": 1e-3, "atol": 0.05, "trials": 1}
    diagnosis = check(trained("resnet18"), extra="--maccel=NNPA", diagnose=True, **tight).diagnosis
    assert diagnosis.culprits[0].kind == "precision-loss" and 1 <= len(diagnosis.keep_on_cpu) <= 6
    for seed in (1, 2, 3):
        assert check(trained("resnet18"), extra=f"--maccel=NNPA {diagnosis.workaround}", seed=seed, **tight).passed


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "minilm"])
def test_a_thorough_check_raises_no_false_alarm(trained, name):
    result = check(trained(name), backend="ort", thorough=True, seed=7)  # which has the default's sets too
    assert result.passed and not result.warnings


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_the_default_check_fails_every_planted_fault_that_needs_no_costly_set(trained, name):
    original = trained(name)  # which puts scripts/ on the path
    from mutants import MUTANTS, plant

    statuses = {}
    for mutant in MUTANTS:
        if mutant.model == name:
            faulty = plant(mutant, original, Path("faulty.onnx"))
            statuses[mutant.title] = check(original, test_model=faulty, thorough=mutant.title in COSTLY).status
    assert statuses and statuses == dict.fromkeys(statuses, "mismatch")


@pytest.mark.parametrize(
    ("name", "node", "constants", "nodes"),
    [
        ("resnet18", "pool", "float f = {0.9}", "y = Mul(x, f)"),
        ("minilm", "/encoder/layer.5/output/LayerNorm/Add_1", "float bias = {0.05}", "y = Add(x, bias)"),
    ],
    ids=["resnet18", "minilm"],
)
def test_a_narrow_format_excuses_its_own_rounding_and_no_fault(trained, name, node, constants, nodes):
    original = trained(name)
    from mutants import Mutant, plant

    faulty = plant(Mutant(name, "", node, constants, nodes), original, Path("faulty.onnx"))
    assert check(original, test_model=save(halved(load(original)), "half.onnx")).passed
    assert check(original, extra="--maccel=NNPA", seed=7).passed
    assert check(original, test_model=save(halved(load(faulty)), "half.onnx"), trials=1).status == "mismatch"
    assert check(original, test_model=faulty, extra="--maccel=NNPA", trials=1).status == "mismatch"


def test_a_model_from_the_hub(trained):
    trained("minilm")
    assert call("-m", "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx@main", "--trials", "1").code == 0
    assert call("-m", "hf://models/Xenova/all-MiniLM-L6-v2@main/onnx/model.onnx", "--trials", "1").code == 0
    call("-m", "hf://Xenova").refuses("hf://owner/repo[@revision]/path")


@pytest.mark.parametrize("backend", ["c", "iree"])
def test_the_example_against_ort(backend):
    need(importlib.util.find_spec({"c": "emx_onnx_cgen", "iree": "iree"}[backend]), f"the {backend} extra")
    tight = {"rtol": 1e-4, "atol": 1e-5, "shape_info": "batch:2", "trials": 1}
    assert check(EXAMPLE, ref_backend="ort", test_backend=backend, **tight).passed
    flags = "-O3 -ffast-math" if backend == "c" else "-O3"
    assert check(EXAMPLE, ref_backend="ort", test_backend=backend, test=flags, thorough=True, trials=3).passed
