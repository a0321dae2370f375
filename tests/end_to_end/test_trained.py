"""Trained models from Hugging Face."""

import importlib.util
from collections import Counter
from pathlib import Path

import pytest
from helpers import EXAMPLE, call, need, save

from checkmodel import check
from checkmodel.tensors.protos import pb

pytestmark = pytest.mark.full


def load(path):
    return pb.ModelProto.FromString(path.read_bytes())


@pytest.mark.parametrize(("name", "convolutions"), [("resnet18", 20), ("resnet50", 53)])
def test_resnets_on_simulated_nnpa(trained, name, convolutions):
    words = ("-m", trained(name), "-r", "-O0", "-a", "--maccel=NNPA", "--atol", "1e-5")
    done = call(*words)
    kinds = {node.name: node.op_type for node in load(trained(name)).graph.node}
    placed = Counter(kinds[node] for node in done.json["test"]["accelerator"]["nodes_on"])
    assert done.code == 0 and call(*words, "--rtol", "1e-5").code == 1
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
    culprits = check(trained("resnet18"), test_model=save(model), diagnose=True).diagnosis.culprits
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
    tight = {"rtol": 1e-3, "atol": 0.05}
    diagnosis = check(trained("resnet18"), extra="--maccel=NNPA", diagnose=True, **tight).diagnosis
    assert diagnosis.culprits[0].kind == "precision-loss" and 1 <= len(diagnosis.keep_on_cpu) <= 6
    for seed in (1, 2, 3):
        assert check(trained("resnet18"), extra=f"--maccel=NNPA {diagnosis.workaround}", seed=seed, **tight).passed


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "minilm"])
def test_a_thorough_check_raises_no_false_alarm(trained, name):
    result = check(trained(name), backend="ort", thorough=True, seed=7)
    assert result.passed and not result.warnings


@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_a_thorough_check_fails_every_planted_fault(trained, name):
    original = trained(name)  # which puts scripts/ on the path
    from mutants import MUTANTS, plant

    statuses = {
        mutant.title: check(original, test_model=plant(mutant, original, Path("faulty.onnx")), thorough=True).status
        for mutant in MUTANTS
        if mutant.model == name
    }
    assert statuses and statuses == dict.fromkeys(statuses, "mismatch")


def test_a_model_from_the_hub(trained):
    trained("minilm")
    assert call("-m", "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx@main").code == 0
    assert call("-m", "hf://models/Xenova/all-MiniLM-L6-v2@main/onnx/model.onnx").code == 0
    call("-m", "hf://Xenova").refuses("hf://owner/repo[@revision]/path")


@pytest.mark.parametrize("backend", ["c", "iree"])
def test_the_example_against_ort(backend):
    need(importlib.util.find_spec({"c": "emx_onnx_cgen", "iree": "iree"}[backend]), f"the {backend} extra")
    assert check(EXAMPLE, ref_backend="ort", test_backend=backend, rtol=1e-4, atol=1e-5, shape_info="batch:2").passed
    flags = "-O3 -ffast-math" if backend == "c" else "-O3"
    assert check(EXAMPLE, ref_backend="ort", test_backend=backend, test=flags, thorough=True, trials=3).passed
