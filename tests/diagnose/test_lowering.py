"""With one compiler that is wrong at every level, its loops are interpreted. These use the stand-in for onnx-mlir."""

from pathlib import Path

import pytest
from helpers import parse

from checkmodel import check

pytestmark = pytest.mark.full


def culprit_of(standin, fault):
    (standin / "loops").touch()
    (standin / "planted").write_text(fault)
    model = parse("(float[8] x) => (float[8] y) { b = Neg(x) y = Sub(b, x) }")
    sides = {"ref_backend": "ort", "test_backend": "onnx-mlir", "test": "-O0"}
    (culprit,) = check(model, trials=1, reproducer="repro", **sides).diagnosis.culprits
    assert culprit.nodes == ["b"]
    return culprit


def test_a_wrong_lowering_is_named_with_its_ir(standin):
    culprit = culprit_of(standin, "convert-onnx-to-krnl wrong")
    assert (culprit.kind, culprit.passes) == ("wrong-code", ["convert-onnx-to-krnl"])
    assert "onnx.Neg" in Path("repro/1/before.mlir").read_text()
    assert "krnl.iterate" in Path("repro/1/after.mlir").read_text()


def test_a_lowering_that_reads_too_far_is_a_fault_of_memory_although_its_values_change(standin):
    culprit = culprit_of(standin, "convert-onnx-to-krnl overreads")
    assert (culprit.kind, culprit.passes) == ("memory", ["convert-onnx-to-krnl"])
    assert "reads past the end of the input 'x'" in culprit.evidence


@pytest.mark.parametrize(("fault", "kind"), [("wrong", "wrong-code"), ("overreads", "memory")])
def test_a_later_passes_fault_is_not_pinned_on_the_lowering(standin, fault, kind):
    culprit = culprit_of(standin, f"convert-krnl-to-llvm {fault}")
    assert (culprit.kind, culprit.passes) == (kind, [])
    assert "still right after convert-onnx-to-krnl" in culprit.pass_evidence
