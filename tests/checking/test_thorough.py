"""--thorough: what its input sets reach, and what is done with the one that fails."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import ADD, EXAMPLE, call, cases, codes, floats, parse, save, suite
from hypothesis import given, settings
from hypothesis import strategies as st

from checkmodel import check
from checkmodel.tensors import pb_files

MEAN = "(float[batch,seq] x) => (float[batch,1] y) { y = ReduceMean <axes = [1]> (x) }"
BAKED = """(float[batch,seq] x) => (float[batch,1] y) <float n = {16}, int64[1] a = {1}> {
    s = ReduceSum(x, a) y = Div(s, n) }"""
TOKENS = """(int64[batch,seq] ids, int64[batch,seq] mask) => (float[batch,seq,4] y, int64[batch,seq] z)
    <int64 zero = {0}, int64 one = {1}> {
    w = Gather(words, ids) s = Shape(ids) n = Gather(s, one) r = Range(zero, n, one) p = Gather(places, r)
    y = Add(w, p) z = Identity(mask) }"""


def drawn(model, position=0, **more):
    """The result, and one input's value in each set."""
    result = check(model, thorough=True, backend="ort", save_ref="sets", **more)
    names = [f"trial_{trial}_input" if trial else "input" for trial in range(len(result.input_sets))]
    return result, [pb_files.read(Path("sets", f"{name}_{position}.pb"))[1].numpy() for name in names]


def tokens(places=40):
    return parse(TOKENS, weights={"words": floats(1000, 4), "places": floats(places, 4)})


def catches(sound, faulty, **more):
    assert check(sound, test_model=faulty, trials=1, **more).passed
    assert check(sound, test_model=sound, thorough=True, **more).passed
    return check(sound, test_model=faulty, thorough=True, **more).status == "mismatch"


def test_shapes_and_values_vary_and_the_first_set_is_the_plain_one():
    _, sets = drawn(parse(MEAN))
    batches, lengths = ({x.shape[axis] for x in sets} for axis in (0, 1))
    assert {1, 2, 3, 5} <= batches and {1, 7, 33, 131, 517} <= lengths
    assert max(abs(x).max(initial=0) for x in sets) > 30 and any(np.unique(x).size < x.size / 2 for x in sets)
    assert all(np.isfinite(x).all() for x in sets)
    check(parse(MEAN), save_ref="plain")
    assert Path("plain/input_0.pb").read_bytes() == Path("sets/input_0.pb").read_bytes()


def test_tables_are_read_to_both_ends_and_no_further_and_masks_differ_by_row():
    result, ids = drawn(tokens())
    assert max(x.shape[1] for x in ids) == 40 and not codes(result)
    assert (min(x.min() for x in ids), max(x.max() for x in ids)) == (0, 999)
    masks = [mask for mask in drawn(tokens(), 1)[1] if len(mask) > 1]
    assert masks and all(len(np.unique(mask, axis=0)) >= min(len(mask), 3) for mask in masks)


@pytest.mark.full
@settings(max_examples=6)
@given(st.integers(1, 700), st.integers(0, 300), st.integers(1, 4), st.integers(0, 2**32 - 1))
def test_hints_are_obeyed(low, span, batch, seed):
    hints = {"shape_info": f"seq:{low}..{low + span},batch:{batch}", "input_value": "x:min2max3", "seed": seed}
    _, sets = drawn(parse(MEAN), **hints)
    lengths = [x.shape[1] for x in sets]
    assert (min(lengths), max(lengths)) == (low, low + span) and {len(x) for x in sets} == {batch}
    assert all(x.min() >= 2 and x.max() <= 3 for x in sets)


@pytest.mark.full
def test_ranges_by_input_in_a_plain_check_and_mistyped():
    save(MEAN)
    assert call("-m", "model.onnx", "--shape-info", "x:2..4x1..9").json["inputs"][0]["type"] == "float32[2x9]"
    assert max(len(x) for x in drawn(parse(MEAN), shape_info="batch:1..40")[1]) == 40
    for text, cause in (("seq:9..3", "ends before"), ("seq:1..", "not a shape"), ("x:1x2x1..3", "no range")):
        call("-m", "model.onnx", "--thorough", "--shape-info", text).refuses("--shape-info", cause)


@pytest.mark.parametrize("trials", [1, 3, 20])
def test_trials_sets_how_many(trials):
    assert len(check(parse(MEAN), thorough=True, trials=trials).input_sets) == trials


@pytest.mark.full
def test_a_tolerance_that_is_given_holds():
    def rules(**tolerance):
        outputs = check(parse(MEAN), thorough=True, trials=2, **tolerance).outputs
        return {(o.rule, o.rtol, o.atol if o.atol_source == "given" else None) for o in outputs}

    assert rules() == {("rounding", 0, None)}
    assert rules(atol=1e-3) == {("given-plus-rounding", 0, 1e-3)}
    assert rules(rtol=1e-3) == rules(rtol={"y": 1e-3}) == {("given-plus-rounding", 1e-3, None)}
    assert rules(rtol=1e-3, atol=1e-4) == {("given", 1e-3, 1e-4)}


def test_it_adds_to_given_inputs():
    x = floats(2, 16)
    result, sets = drawn(parse(MEAN), inputs={"x": x}, test_model=parse(BAKED), shape_info="seq:1..20")
    assert np.array_equal(sets[0], x) and max(item.shape[1] for item in sets) == 20
    assert result.input_sets[0].values == "given" and result.outputs[0].passed and result.status == "mismatch"


def test_the_failing_set_is_named_repeated_saved_and_diagnosed():
    save(MEAN), save(BAKED, "baked.onnx")
    words = ("-m", "model.onnx", "--test-model", "baked.onnx")
    done = call(*words, "--thorough", "--diagnose", "--html", "page")
    assert done.code == 1 and "in trial 1 (batch=3, seq=7; large)" in done.out
    assert "batch=3, seq=7" in Path("page/index.html").read_text()
    assert set(done.json["diagnosis"]["culprits"][0]["nodes"]) == {"s", "y"}
    for again in (shlex.split(done.json["command"])[1:], (*words, "--skip-ref"), (*words, "--load-ref", "check-ref")):
        outputs = call(*again).json["outputs"]
        assert [(o["passed"], o["atol"]) for o in outputs] == [(o["passed"], o["atol"]) for o in done.json["outputs"]]


def test_with_stored_outputs_it_says_that_it_adds_nothing():
    x = floats(2, 3)
    result = check(parse(ADD), inputs={"x": x}, golden={"y": x + np.float32(1.001)}, thorough=True)
    assert result.status == "mismatch" and "option-unused" in codes(result)


@pytest.mark.full
@pytest.mark.parametrize(
    ("sound", "faulty"),
    [
        ("y = Greater(x, t)", "y = GreaterOrEqual(x, t)"),
        ("s = Mul(x, two) y = Less(s, t)", "s = Mul(x, two) y = LessOrEqual(s, t)"),
        ("c = Clip(x, , t) y = Equal(c, x)", "y = Equal(x, x)"),
    ],
)
def test_both_sides_of_a_threshold_and_the_threshold_itself(sound, faulty):
    text = "(float[1,2] x) => (bool[1,2] y) <float t = {{5000}}, float two = {{2}}> {{ {} }}"
    assert catches(parse(text.format(sound)), parse(text.format(faulty)))


BRANCH = """(float[4] x) => (float[4] y) <float t = {%s}> {
    s = ReduceSumSquare <keepdims = 0> (x) far = Greater(s, t)
    y = If(far) <then_branch = a () => (float[4] p) { p = %s(x) },
        else_branch = b () => (float[4] q) { q = Identity(x) }>
}"""


def test_a_rare_branch_is_sought_and_one_never_reached_is_named():
    assert catches(parse(BRANCH % (1e6, "Neg")), parse(BRANCH % (1e6, "Abs")))
    result = check(parse(BRANCH % (-1, "Neg")), thorough=True)
    assert result.not_reached == ["far being false", "the else branch of y"] and "branch-not-reached" in codes(result)


def test_a_branch_inside_a_loop_is_watched():
    text = """(float[1] x) => (float[1] y) <int64 trips = {3}, int64 late = {7}, bool yes = {1}> {
        y = Loop(trips, yes, x) <body = step (int64 i, bool go, float[1] v) => (bool more, float[1] w) {
            more = Identity(go) over = Greater(i, late)
            w = If(over) <then_branch = a () => (float[1] p) { p = Neg(v) },
                else_branch = b () => (float[1] q) { q = Sin(v) }>
        }> }"""
    assert "the then branch of w" in check(parse(text), thorough=True).not_reached


def tree(batch, leaves="1.0, 2.0, 3.0, 4.0", missing=0, mode="BRANCH_LEQ"):
    return parse(f"""(float[{batch},3] x) => (float[{batch},1] y) {{
        y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1,
        nodes_treeids = [0, 0, 0, 0, 0, 0, 0], nodes_nodeids = [0, 1, 2, 3, 4, 5, 6],
        nodes_featureids = [0, 0, 1, 0, 2, 0, 0], nodes_values = [70.0, 0.0, 90000.0, 0.0, -800.0, 0.0, 0.0],
        nodes_modes = ["BRANCH_LEQ", "LEAF", "BRANCH_LEQ", "LEAF", "{mode}", "LEAF", "LEAF"],
        nodes_truenodeids = [1, 0, 3, 0, 5, 0, 0], nodes_falsenodeids = [2, 0, 4, 0, 6, 0, 0],
        nodes_missing_value_tracks_true = [{missing}, 0, 0, 0, 0, 0, 0],
        target_treeids = [0, 0, 0, 0], target_nodeids = [1, 3, 5, 6], target_ids = [0, 0, 0, 0],
        target_weights = [{leaves}]> (x) }}""")


@pytest.mark.full
@pytest.mark.parametrize("batch", ["N", 1])
def test_every_leaf_of_a_tree_is_reached(batch):
    assert catches(tree(batch), tree(batch, leaves="1.0, 2.0, 9.0, 4.0"))


@pytest.mark.full
def test_a_trees_edges_and_its_missing_values():
    assert catches(tree("N"), tree("N", mode="BRANCH_LT")) and catches(tree("N", missing=1), tree("N"))
    assert not any(np.isnan(x).any() for x in drawn(tree("N"))[1])


def test_a_vocabulary_of_strings():
    text = """(string[2] x) => (int64[2] y) { y = ai.onnx.ml.LabelEncoder
        <keys_strings = ["ant", "bee", "cat", "dog", "eel"], values_int64s = [1, 2, 3, 4, %d]> (x) }"""
    assert catches(parse(text % 5), parse(text % 6))


def test_an_integers_whole_range_where_that_is_valid():
    _, data = drawn(parse("(int8[32] x) => (float[32] y) <float s = {0.1}> { y = DequantizeLinear(x, s) }"))
    assert (min(x.min() for x in data), max(x.max() for x in data)) == (-128, 127)
    _, sizes = drawn(parse("(int64[2] x) => (float[?,?] y) { a = Abs(x) y = ConstantOfShape(a) }"))
    assert max(abs(x).max() for x in sizes) <= 10


@pytest.mark.parametrize("thorough", [True, False])
def test_special_values_on_request(thorough):
    model = parse("(float[8,16] x) => (float[8,16] y) { y = Neg(x) }")
    check(model, special_values=True, thorough=thorough, save_ref="sets")
    x = np.concatenate([pb_files.read(path)[1].numpy() for path in Path("sets").glob("*input_0.pb")])
    tiny = abs(x) < np.finfo(np.float32).tiny
    assert np.isnan(x).any() and np.isinf(x).any() and x[tiny].any() and np.signbit(x[x == 0]).any()


def test_sets_that_the_reference_rejects_are_replaced_and_that_is_said():
    result, sets = drawn(
        parse("(float[batch,seq] x) => (float[batch,?,4] y) <int64[3] s = {0, -1, 4}> { y = Reshape(x, s) }")
    )
    assert result.passed and "inputs-rejected" in codes(result)
    assert len({x.shape[1] for x in sets}) > 3 and len({len(x) for x in sets}) > 2


@pytest.mark.full
def test_a_test_model_with_a_frozen_interface():
    free, frozen = parse(MEAN), parse(MEAN.replace("batch", "1"))
    plain, thorough = check(free, test_model=frozen), check(free, test_model=frozen, thorough=True, diagnose=True)
    assert plain.passed and "interface-differs" in codes(plain)
    assert (thorough.status, thorough.diagnosis.culprits) == ("test-failed", [])
    assert thorough.input_sets[thorough.failure.trial].name == "large"
    assert check(free, test_model=frozen, thorough=True, shape_info="batch:1").passed
    assert "interface-differs" not in codes(check(free, test_model=parse(MEAN.replace("batch", "N"))))


STATEFUL = """
import checkmodel

class Stateful(checkmodel.Backend):
    name = "standin-stateful"

    def configure(self, model):
        pass

    def compile(self, job):
        return checkmodel.Program(__name__)

def load(options):
    first = {}
    return lambda inputs: {"y": (x := inputs["x"].numpy()).sum(1, keepdims=True) / first.setdefault("n", x.shape[1])}
"""


def test_several_shapes_go_through_one_loaded_build(install_plugin):
    install_plugin("standin-stateful", "stateful:Stateful", STATEFUL)
    result = check(parse(MEAN), ref_backend="ort", test_backend="standin-stateful", thorough=True, diagnose=True)
    [culprit] = result.diagnosis.culprits
    assert result.status == "mismatch" and culprit.kind == "wrong-code" and "keeps state" in culprit.evidence


@pytest.mark.full
def test_in_a_suite():
    save(MEAN), save(BAKED, "baked.onnx")
    text = "defaults: {thorough: true, special-values: no}\ncases:\n"
    text += "- {model: model.onnx, test-model: baked.onnx, name: a}\n"
    assert suite(text + "- {model: model.onnx, name: b, thorough: false, trials: 1}\n").code == 1
    assert [(case["status"], case["thorough"]) for case in cases().values()] == [("mismatch", True), ("pass", False)]
    assert call("report", "check-results/results.json", "--out", "again").code == 1


@pytest.mark.full
@pytest.mark.parametrize("seed", [1, 2])
def test_the_example_raises_no_false_alarm(seed):
    result = check(EXAMPLE, backend="ort", thorough=True, seed=seed)
    assert result.passed and not codes(result) and max(output.atol for output in result.outputs) < 0.02


@pytest.mark.full
@pytest.mark.parametrize(
    ("ports", "sound", "faulty"),
    [
        (
            "(uint8[16] x) => (float[16] y)",
            "f = Cast <to = 1> (x) y = Div(f, big)",
            "s = Cast <to = 3> (x) f = Cast <to = 1> (s) y = Div(f, big)",
        ),
        (
            "(int64[16] x) => (int64[16] y)",
            "y = Mod(x, pad)",
            "s = Cast <to = 6> (x) w = Cast <to = 7> (s) y = Mod(w, pad)",
        ),
        (
            "(int64[1,4] x) => (float[1,4,2] y, bool[1,4] z)",
            "y = Gather(table, x) z = Equal(x, pad)",
            "y = Gather(table, x) z = Less(x, zero)",
        ),
        ("(int64[4] x) => (float[4,2] y)", "y = Gather(table, x)", "m = Max(x, zero) y = Gather(table, m)"),
        (
            "(float[8] x) => (float[8] y)",
            "n = ReduceL2(x) m = Max(n, tiny) y = Div(x, m)",
            "n = ReduceL2(x) y = Div(x, n)",
        ),
        (
            "(float[8] x) => (float[8] y)",
            "y = Softmax(x)",
            "r = Relu(x) m = ReduceMax(r) d = Sub(x, m) e = Exp(d) s = ReduceSum(e) y = Div(e, s)",
        ),
    ],
    ids=["signed pixels", "narrowed ids", "padding id", "negative index", "lost epsilon", "maximum from zero"],
)
def test_faults_that_need_one_kind_of_value(ports, sound, faulty):
    constants = "<float big = {255}, float tiny = {1e-12}, int64 pad = {102}, int64 zero = {0}>"
    models = [
        parse(f"{ports} {constants} {{ {nodes} }}", weights={"table": floats(30000, 2)}) for nodes in (sound, faulty)
    ]
    assert check(models[0], test_backend="reference", thorough=True).passed
    assert check(models[0], test_model=models[1], thorough=True).status == "mismatch"


def test_stand_ins_for_rejected_sizes_still_differ_and_are_still_long():
    text = "(float[h,w] x) => (float[?,5,?,5] y) <int64[2] five = {5, 5}, int64[4] order = {0, 2, 1, 3}> {"
    text += " s = Shape(x) d = Div(s, five) c = Concat <axis = 0> (d, five) t = Gather(c, order) y = Reshape(x, t) }"
    result, sets = drawn(parse(text), shape_info="w:5..2048")
    assert max(x.shape[1] for x in sets) > 2000 and sum(x.shape[0] != x.shape[1] for x in sets) > 4
    assert any("w=2048" in notice.message for notice in result.warnings if notice.code == "option-unused")


def test_what_was_asked_for_and_not_tried_is_said():
    assert (
        min(len(x) for x in drawn(parse(MEAN.replace("ReduceMean", "ReduceSumSquare")), shape_info="batch:0..3")[1])
        == 0
    )
    for settings_ in ({"trials": 2, "shape_info": "seq:1..900"}, {"special_values": True, "input_value": "x:min1max2"}):
        result, sets = drawn(parse(MEAN), **settings_)
        assert "option-unused" in codes(result) and all(np.isfinite(x).all() for x in sets)
