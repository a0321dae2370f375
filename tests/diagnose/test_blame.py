"""Blame that can be trusted: the right side, all of the nodes, and none besides."""

import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from bugs import BUGS
from helpers import blamed, call, compiles, floats, parse, save

from checkmodel import check

pytestmark = pytest.mark.full


def test_an_oracle_that_shares_the_test_sides_mistake_does_not_blame_the_reference():
    """Before opset 13 a Softmax flattens the axes from its own on. onnx.reference does not."""
    text = "(float[2,3,4] x) => (float[2,3,4] y) { a = Abs(x) y = Softmax <axis = 1> (a) }"
    result = check(parse(text, 11), test_model=parse(text, 13), diagnose=True)
    assert blamed(result) == [({"y"}, "wrong-code")]
    against_the_oracle = check(parse(text, 11), test_backend="reference", diagnose=True)
    assert blamed(against_the_oracle) == [({"y"}, "wrong-code")]
    assert "In y, the sides are" in result.diagnosis.culprits[0].evidence  # and not how near the oracle they lie


def test_a_faulty_export_does_not_make_the_framework_wrong():
    x = floats(2, 3)
    model = parse("(float[2,3] x) => (float[2,3] y) { y = Relu(x) }")
    (culprit,) = check(model, inputs=[x], golden=[np.abs(x)], diagnose=True).diagnosis.culprits
    assert culprit.kind == "undetermined" and "faulty export" in culprit.evidence


def test_a_node_that_the_test_model_lacks():
    text = "(float[4,8] x) => (float[4,8] y) { m = MatMul(x, w) r = Relu(m) y = MatMul(r, w) }"
    weights = {"w": floats(8, 8)}
    without = parse(text.replace("r = Relu(m) ", "").replace("(r, w)", "(m, w)"), weights=weights)
    (culprit,) = check(parse(text, weights=weights), test_model=without, diagnose=True).diagnosis.culprits
    assert (culprit.nodes, culprit.kind, culprit.passes) == (["r"], "wrong-code", []) and "lacks r" in culprit.evidence


def test_a_value_that_nothing_makes():
    text = "(float[4] x) => (float[4] y) { a = Abs(x) b = Neg(a) y = Sin(b) }"
    result = check(parse(text), test_model=parse(text.replace("a = Abs(x) ", "")), diagnose=True)
    assert blamed(result) == [({"b"}, "build-failure")]
    assert "Nothing in the model makes a" in result.diagnosis.culprits[0].evidence


def test_a_scale_that_was_moved_between_nodes_is_not_blamed_beside_a_real_fault():
    text = "(float[4,8] x) => (float[4,8] y) { m = MatMul(x, w) s = Mul(m, k) t = Tanh(s) y = Neg(t) }"
    sound = parse(text, weights={"w": floats(8, 8), "k": np.float32(4)})
    moved = parse(text.replace("Neg", "Abs"), weights={"w": 4 * floats(8, 8), "k": np.float32(1)})
    assert blamed(check(sound, test_model=moved, diagnose=True)) == [({"y"}, "wrong-code")]


def test_two_nodes_that_changed_places_are_not_blamed_for_a_wrong_weight_in_one():
    text = "(float[2,4] x) => (float[2,4] y) {{ {} y = Sin(c) }}"
    weights = {"w": np.float32([1, 2, 3, 4]), "v": np.float32([9, 1, 9, 1])}
    sound = parse(text.format("a = Mul(x, w) b = Relu(a) c = Add(b, v)"), weights=weights)
    swapped = parse(text.format("b = Relu(x) a = Mul(b, v) c = Add(a, v)"), weights=weights)
    assert blamed(check(sound, test_model=swapped, diagnose=True)) == [({"a"}, "wrong-code")]


@pytest.mark.parametrize("last", ["Sub(b, a)", "Identity(b)", "Sum(b, x, a)"])
def test_a_node_that_reads_other_values_in_the_test_model_has_a_reproducer(last):
    text = "(float[2,4] x) => (float[2,4] y) { a = Exp(x) b = Sin(a) y = Sub(b, x) }"
    result = check(parse(text), test_model=parse(text.replace("Sub(b, x)", last)), atol=0, reproducer="repro")
    assert blamed(result) == [({"y"}, "wrong-code")]
    assert subprocess.run(["repro/1/run.sh"], capture_output=True).returncode == 1


def test_a_fault_that_the_reference_has_at_every_level(standin):
    (standin / "planted").write_text("convert-krnl-to-llvm wrong")
    model = parse("(float[2,3] x) => (float[2,3] y) { a = Add(x, x) b = Neg(a) y = Sub(b, x) }")
    result = check(model, ref_backend="onnx-mlir", test_backend="ort", reproducer="repro")
    assert blamed(result) == [({"b"}, "reference-wrong")]
    assert subprocess.run(["repro/1/run.sh"], capture_output=True).returncode == 1


def test_one_bug_at_twelve_places_is_one_culprit():
    bug, layers = BUGS["double-qdq"], []
    for number in range(12):
        body = bug.body.replace("(a,", f"(a{number},").replace("b =", f"b{number} =")
        for name in ("q1", "d1", "q2"):
            body = body.replace(name, f"{name}_{number}")
        layers.append(
            f"m{number} = MatMul(v{number}, w) a{number} = Sin(m{number}) {body} v{number + 1} = Cos(b{number})"
        )
    text = f"(float[8,8] v0) => (float[8,8] v12) {{ {' '.join(layers)} }}"
    done = call("-m", save(text, opset=19, weights={"w": floats(8, 8), **bug.weights}), "--diagnose")
    (culprit,) = done.json["diagnosis"]["culprits"]
    assert sorted(culprit["sites"]) == sorted([f"q1_{n}", f"d1_{n}", f"q2_{n}", f"b{n}"] for n in range(12))
    assert len(culprit["nodes"]) == 48 and culprit["passes"] == bug.passes and "12 sites" in done.out


def test_an_error_of_thousands_of_roundings_is_wrong_code_however_small():
    text = "(float[64] x) => (float[64] y) { a = Sin(x) y = Mul(a, k) }"
    sound, scaled = (parse(text, weights={"k": np.float32(factor)}) for factor in (3, 3.001))
    assert blamed(check(sound, test_model=scaled, rtol=1e-5, atol=0, diagnose=True)) == [({"y"}, "wrong-code")]


def test_a_wrong_shape_is_shown_as_two_shapes():
    text = "(float[2,3] x) => (float[?,?] y) { a = Abs(x) y = ReduceMax <axes = [0]> (a) }"
    (culprit,) = check(parse(text), test_model=parse(text.replace("[0]", "[1]")), diagnose=True).diagnosis.culprits
    assert culprit.nodes == ["y"] and "1x3" in culprit.evidence and "2x1" in culprit.evidence


def test_the_first_reproducer_shows_the_checks_own_error_and_not_a_small_one_before_it():
    text = "(float[64] x) => (float[64] y) { a = Mul(x, k) b = Tanh(a) y = Neg(b) }"
    sound = parse(text, weights={"k": np.float32(9)})
    faulty = parse(text.replace("Neg", "Abs"), weights={"k": np.float32(9.02)})
    assert blamed(check(sound, test_model=faulty, reproducer="repro"))[0] == ({"y"}, "wrong-code")


def test_dropout_in_training_mode_is_pinned_and_its_removal_is_found():
    text = "(float[64] x) => (float[64] y) { a = Exp(x) d = Dropout(a, half, yes) y = Sin(d) }"
    model = parse(text, weights={"half": np.float32(0.5), "yes": np.True_})
    (culprit,) = check(model, diagnose=True).diagnosis.culprits
    assert (culprit.nodes, culprit.kind, culprit.passes) == (["d"], "wrong-code", ["EliminateDropout"])


def test_flags_are_searched_on_the_reduced_model(standin):
    steps = " ".join(f"v{number + 1} = Abs(v{number})" for number in range(6))
    model = save(f"(float[2,3] v0) => (float[2,3] y) {{ {steps} y = Neg(v6) }}")
    flags = "-O3 --standin-a --standin-b --standin-wrong=Neg --standin-d"
    (culprit,) = check(model, test=flags, diagnose=True).diagnosis.culprits
    assert (culprit.nodes, culprit.flags) == (["y"], ["--standin-wrong=Neg"])
    whole_builds = len(list(Path("cache").rglob("model.so")))
    assert whole_builds <= 5  # both sides, and the workarounds that were tried


def test_a_wrong_node_of_the_test_model_is_found_with_few_compiles(standin):
    steps = " ".join(f"v{number + 1} = Neg(v{number})" for number in range(40))
    text = f"(float[2,3] v0) => (float[2,3] v40) {{ {steps} }}"
    result = check(parse(text), test_model=parse(text.replace("Neg(v28)", "Abs(v28)")), diagnose=True)
    assert blamed(result) == [({"v29"}, "wrong-code")] and compiles(standin) <= 10


def test_a_compiler_that_hangs_during_the_diagnosis_is_stopped_at_the_budget(standin):
    """The check fails at once. Only a part with a Neg hangs, and it would for ten minutes."""
    wrapper = standin / "bin/onnx-mlir"
    hang = '    if len(nodes) < 3 and nodes[0][0] == "Neg":\n        misbehave("hang")\n    if "standin-warn" in flags:'
    wrapper.write_text(wrapper.read_text().replace('    if "standin-warn" in flags:', hang))
    model, started = parse("(float[2,3] x) => (float[2,3] y) { a = Neg(x) b = Abs(a) y = Add(b, x) }"), time.monotonic()
    result = check(model, test="-O1 --standin-wrong=Neg", diagnose=True, budget=15)
    assert Path("hanging").exists() and time.monotonic() - started < 300
    assert result.status == "mismatch" and "budget" in result.diagnosis.notes[-1]


# A stand-in that gets a Relu wrong unless that is the graph's last node, as a fusion into its reader might.
FUSING = """
from dataclasses import replace

from checkmodel.backends.ort.backend import OrtBackend
from checkmodel.graph import walk
from checkmodel.graph.writing import write_copy

class Fusing(OrtBackend):
    name = "fusing"

    def compile(self, job):
        proto = walk.copy_of(job.model.proto)
        read = {name for node in proto.graph.node for name in node.input}
        for node in proto.graph.node:
            if node.op_type == "Relu" and node.output[0] in read:
                node.op_type = "Abs"
        fused, program = write_copy(proto, job.model, job.folder / "fused.onnx"), super().compile(job)
        return replace(program, options={**program.options, "model": str(fused.path)})
"""


def test_a_sound_neighbour_that_a_fault_needs_is_kept_in_the_reproducer_and_not_blamed(install_plugin):
    install_plugin("fusing", "fusing:Fusing", FUSING)
    model = parse("(float[4,8] x) => (float[4,8] y) { a = Sin(x) r = Relu(a) t = Tanh(r) y = Exp(t) }")
    result = check(model, ref_backend="ort", test_backend="fusing", atol=1e-4, rtol=0, reproducer="repro")
    assert blamed(result) == [({"r"}, "wrong-code")] and "Tanh" in Path("repro/1/model.onnxtext").read_text()
