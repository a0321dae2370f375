"""Faults that a real onnx-mlir at commit cc5be7b94 has at every level: only the lowering's own are put down to it."""

import pytest
from helpers import ROOT, parse

from checkmodel import check

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("real_onnx_mlir")]


def culprit_of(model):
    (culprit,) = check(model, ref_backend="ort", test_backend="onnx-mlir", diagnose=True).diagnosis.culprits
    return culprit


@pytest.mark.parametrize(
    ("name", "kind", "passes", "words"),
    [
        ("broadcast-matmul", "memory", ["convert-onnx-to-krnl"], "reads past the end of the input 'b'"),
        ("float16-product", "wrong-code", [], "in convert-krnl-to-llvm or later"),
        ("shared-outputs", "build-failure", [], "in convert-krnl-to-llvm or later"),
        ("tied-top-k", "wrong-code", [], "the runtime's omTensorTopK"),
    ],
)
def test_the_examples(name, kind, passes, words):
    culprit = culprit_of(ROOT / f"examples/cpu-bugs/{name}.onnxtext")
    assert (culprit.kind, culprit.passes) == (kind, passes) and words in culprit.pass_evidence


def test_a_lowering_that_ignores_an_attribute():
    text = "(float[8,9] x) => (int64[8,1] y) { y = ArgMax <axis = 1, select_last_index = 1> (x) }"
    culprit = culprit_of(parse(text))
    assert (culprit.kind, culprit.passes) == ("wrong-code", ["convert-onnx-to-krnl"])


def test_a_wrongly_inferred_shape_is_not_the_lowerings_fault():
    pool = "MaxPool <kernel_shape = [1, 1], strides = [2, 2], ceil_mode = 1>"
    culprit = culprit_of(parse(f"(float[1,1,2,2] x) => (float[1,1,?,?] y) {{ y = {pool} (x) }}"))
    assert (
        culprit.nodes == ["y"]
        and "convert-onnx-to-krnl" not in culprit.passes
        and "run on ort" in culprit.pass_evidence
    )
