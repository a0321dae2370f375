"""Finding the guilty nodes."""

import itertools
import random
import subprocess

import numpy as np
import onnx
import pytest
from bugs import BEFORE, BUGS, model_with, weights_of
from helpers import blamed, floats, parse

from checkmodel import check
from checkmodel.backends.ort.backend import OrtBackend
from checkmodel.execution.runner import Runner
from checkmodel.graph import walk
from checkmodel.values.errors import StageFailure


def test_a_second_culprit_of_another_kind_is_found_and_no_candidate_runs_twice(monkeypatch):
    first, second = BUGS["double-qdq"], BUGS["relu-clip"]
    body = first.body + "\n" + second.body.replace("(a)", "(b)").replace("b = ", "c = ")
    model = parse(f"(float[8,8] x) => (float[8,8] c) {{ {BEFORE}{body} }}", 19, {**weights_of(first), **second.weights})
    runs, original = [], Runner.run

    def counted(self, request, how):
        runs.append((request.model.path.name, repr(request.backend.settings())))
        return original(self, request, how)

    monkeypatch.setattr(Runner, "run", counted)
    result = check(model, diagnose=True)
    assert blamed(result) == [(second.nodes, "build-failure"), (first.nodes, "wrong-code")]
    assert set(result.diagnosis.workaround.removeprefix("--disable=").split(",")) == {*first.passes, *second.passes}
    candidates = [entry for entry in runs if entry[0] not in ("model.onnx", "probe.onnx")]
    assert len(candidates) == len(set(candidates)) > 10


def enclosed(kind, bug):
    inner = f"p = Sin(v)\n a = Add(p, outer)\n {bug.body}\n r = Cos(b)"
    node = {
        "If": (
            f"v = Abs(x) z = If(yes) <then_branch = t () => (float[8,8] r) {{ {inner} }}, else_branch = e () "
            f"=> (float[8,8] s) {{ s = Neg(v) }}>"
        ),
        "Loop": (
            f"z = Loop(three, yes, x) <body = l (int64 i, bool go, float[8,8] v) => (bool on, float[8,8] r) {{ "
            f"on = Identity(go) {inner} }}>"
        ),
        "Scan": (
            f"z = Scan(x, steps) <num_scan_inputs = 1, body = s (float[8,8] v, float[8,8] u) => (float[8,8] q) {{ "
            f"{inner} q = Add(r, u) }}>"
        ),
        "function": f"z = local.F(x, outer, {', '.join(bug.weights)})",
    }[kind]
    function = (
        f'<domain: "local", opset_import: ["" : {bug.opset}]> F (v, outer, {", ".join(bug.weights)}) => (r) {{ '
        f"{inner} }}"
    )
    text = (
        f"(float[8,8] x, bool yes) => (float[8,8] y) <int64 three = {{3}}> {{ "
        f"outer = MatMul(x, w1) {node} y = Exp(z) }}"
    )
    return parse(text, bug.opset, {**weights_of(bug), "steps": floats(2, 8, 8)}, function if kind == "function" else "")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *itertools.product(("If", "Loop", "Scan"), ("layer-norm", "widening-scale", "idle-cast")),
        ("function", "relu-clip"),
    ],
)
@pytest.mark.full
def test_it_reaches_into_bodies(kind, name):
    result = check(enclosed(kind, BUGS[name]), diagnose=True, reproducer="repro", input_value="yes:val1")
    (culprit,) = result.diagnosis.culprits
    assert (set(culprit.nodes), culprit.inside, culprit.minimal) == (
        BUGS[name].nodes,
        ["z"],
        True,
    ) and culprit.reproducer


def refuse_to_optimise(monkeypatch, is_refused):
    """Make the ort backend a stand-in for a compiler that fails on some graphs above -O0."""

    def standin_compile(self, job):
        if "-O0" not in self.flags and is_refused(job.model.proto.graph):
            raise StageFailure("the stand-in compiles no such graph")
        return real_compile(self, job)

    real_compile = OrtBackend.compile
    monkeypatch.setattr(OrtBackend, "compile", standin_compile)


@pytest.mark.parametrize("depth", [1, 2])
def test_a_fault_in_having_a_body_is_not_blamed_on_its_nodes(monkeypatch, depth):
    def nesting(graph):
        return max((1 + nesting(body) for node in graph.node for body in walk.bodies(node)), default=0)

    refuse_to_optimise(monkeypatch, lambda graph: nesting(graph) >= depth)
    model = parse("""(float[2] x, bool yes) => (float[2] z) {
        z = If(yes) <else_branch = e () => (float[2] s) { s = Neg(x) }, then_branch = t () => (float[2] r) {
            p = Sin(x)
            r = If(yes) <then_branch = u () => (float[2] a) { a = Cos(p) },
                         else_branch = v () => (float[2] b) { b = Abs(p) }> }> }""")
    assert blamed(check(model, diagnose=True, input_value="yes:val1")) == [({"r"}, "build-failure")]


def test_the_scan_of_opset_8_is_blamed_whole(monkeypatch):
    refuse_to_optimise(monkeypatch, lambda graph: any(node.op_type == "Scan" for node in graph.node))
    text = """(float[1,2] start, float[1,3,2] x) => (float[1,2] y) {
        total = Scan <num_scan_inputs = 1, body = b (float[2] s, float[2] v) => (float[2] t) { t = Add(s, v) }>
                     (, start, x)
        y = Neg(total) }"""
    result = check(parse(text, opset=8), diagnose=True)
    assert (blamed(result), result.diagnosis.notes) == ([({"total"}, "build-failure")], [])


def test_an_error_that_names_the_optimisers_own_values_still_reduces_fully():
    # microsoft/onnxruntime#32105, which needs the value_info, and is worded otherwise once MatMul and Add are fused.
    text = """(float[8,8] x, int64[1,3] s) => (float[2,4,8] y) <int64[1] three = {3}, float[2,4,8] data> {
        a = Tanh(x) shape = Reshape(s, three) data = Reshape(a, shape)
        product = MatMul(data, w) y = Add(product, b) }"""
    model = parse(text, opset=21, weights={"w": floats(8, 8), "b": floats(8)}, ir_version=10)
    result = check(model, inputs=[floats(8, 8), np.array([[2, 4, 8]])], diagnose=True)
    assert blamed(result) == [({"shape", "data"}, "build-failure")]


def test_unnamed_nodes_get_stable_names():
    model = model_with("relu-clip")
    for node in model.graph.node:
        node.name = ""
    assert blamed(check(model, diagnose=True)) == [({"Relu_3", "Clip_4"}, "build-failure")]


CHAIN = "(float[2,3] x) => (float[2,3] y) { a = Add(x, x) b = Mul(a, x) c = Neg(b) d = Abs(c) y = Sub(d, x) }"


@pytest.mark.parametrize("trouble", ["compile=crash", "compile=error", "run=crash", "run=hang"])
@pytest.mark.full
def test_crashes_errors_and_hangs_are_reduced(standin, trouble):
    flags = f"-O2 --standin-warn --standin-{trouble}"
    result = check(parse(CHAIN), ref="--standin-op=Neg", extra=flags, timeout=4, diagnose=True)
    assert blamed(result) == [({"c"}, "build-failure")] and result.diagnosis.culprits[0].flags == [
        f"--standin-{trouble}"
    ]


@pytest.mark.parametrize("trouble", ["compile=crash", "run=error"])
@pytest.mark.full
def test_a_flag_that_breaks_every_model_blames_no_node(standin, trouble):
    result = check(parse(CHAIN), extra=f"--standin-{trouble}", diagnose=True, reproducer="repro")
    (culprit,) = result.diagnosis.culprits
    assert (culprit.nodes, culprit.flags, culprit.minimal) == ([], [f"--standin-{trouble}"], True)
    assert len(onnx.load("repro/1/model.onnx").graph.node) == 1
    assert subprocess.run(["repro/1/run.sh"], capture_output=True).returncode == 3


@pytest.mark.full
def test_a_guilty_identity_is_still_blamed(standin):
    model = parse(CHAIN.replace("Neg", "Identity"))
    result = check(model, ref="--standin-op=Identity", extra="--standin-compile=crash", diagnose=True)
    assert blamed(result) == [({"c"}, "build-failure")]


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.full
def test_an_opset_that_the_test_side_refuses_blames_no_node(paired):
    future = parse(CHAIN, opset=onnx.defs.onnx_opset_version())
    sides = {"test_model": future} if paired else {"ref_backend": "reference"}
    result = check(parse(CHAIN) if paired else future, diagnose=True, reproducer="repro", **sides)
    assert blamed(result) == [(set(), "build-failure")] and "no node is guilty" in result.diagnosis.notes[0]
    assert subprocess.run(["repro/1/run.sh"], capture_output=True).returncode == result.exit_code


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.full
def test_a_fault_planted_in_a_random_graph_is_found(seed):
    dice, lines, values = random.Random(seed), [], ["x"]
    for number in range(dice.randint(10, 40)):
        operator = dice.choice(["Add", "Sub", "Tanh", "Sin", "MatMul", "Transpose", "Softsign"])
        second = {"Add": dice.choice(values), "Sub": "w", "MatMul": "w"}.get(operator)
        lines.append([f"v{number}", operator, ", ".join(filter(None, [dice.choice(values[-3:]), second]))])
        values.append(f"v{number}")
    read = {name for line in lines for name in line[2].split(", ")}
    outputs = ", ".join(f"float[4,4] {name}" for name in values if name not in read)

    def model():
        body = " ".join(f"{name} = {operator}({operands})" for name, operator, operands in lines)
        return parse(f"(float[4,4] x) => ({outputs}) {{ {body} }}", weights={"w": floats(4, 4, scale=0.5)})

    sound, victim = model(), dice.choice(lines)
    if seed % 2:
        victim[1] = "Mul" if "," in victim[2] else "Cos"
    else:  # a node too many, under a name that the sound model lacks
        lines.insert(lines.index(victim), ["inner", *victim[1:]])
        victim[1:] = ["Cos", "inner"]
    result = check(
        sound, test_model=model(), test="-O0", input_value="0:min-1max1", rtol=1e-3, atol=1e-4, diagnose=True
    )
    assert blamed(result) == [({victim[0]}, "wrong-code")]
