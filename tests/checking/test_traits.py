"""Faults that show only on the inputs that a model's traits call for, and sound pairs that differ only there."""

import importlib.util

import numpy as np
import pytest
from helpers import call, floats, need, parse, save

from checkmodel.execution.requests import Runs


def check(text, *words, changes=(), opset=18, weights=None):
    """With `changes`, against a copy in which those pieces of the text are replaced."""
    save(text, opset=opset, weights=weights)
    other = text
    for old, new in changes:
        assert old in other
        other = other.replace(old, new)
    models = ["--test-model", save(other, "test.onnx", opset=opset, weights=weights)] if changes else []
    return call("-m", "model.onnx", *models, "--backend", "ort", "--no-save-ref", *words)


def failing(run):
    assert run.code in (1, 3), run.out
    trials = (
        [run.json["failure"]["trial"]]
        if run.code == 3
        else [o["trial"] for o in run.json["outputs"] if not o["passed"]]
    )
    return {run.json["input_sets"][trial]["name"] for trial in trials}


def passes(run, *reached):
    assert run.code == 0, run.out
    assert set(reached) <= set(run.json["reached"]), run.json["reached"]


def missed(run):
    return " ".join(run.json["not_reached"])


def on_openvino(text, *words, **options):
    need(importlib.util.find_spec("openvino"), "OpenVINO")
    save(text, **{"opset": 18, **options})
    sides = ["--ref-backend", "ort", "--test-backend", "openvino", "-t=--mode=accuracy"]
    return call("-m", "model.onnx", *sides, "--no-save-ref", *words)


# Branches.

VOICE = """(float[batch,samples] audio, int64 sr) => (float[batch,4] y)
    <int64 wide = {16000}, int64[2] long = {-1,576}, int64[2] short = {-1,288}, int64[1] last = {1}> {
    is_wide = Equal(sr, wide)
    y = If(is_wide) <
        then_branch = a () => (float[batch,4] p) { framed = MatMul(audio, w16)  p = Tanh(framed) },
        else_branch = b () => (float[batch,4] q) { halved = MatMul(audio, w8)  q = Tanh(halved) }>
}"""
VOICE_WEIGHTS = {"w16": floats(576, 4, scale=0.05), "w8": floats(288, 4, scale=0.05)}


@pytest.mark.parametrize("result", ["p = Tanh", "q = Tanh"])
def test_each_sample_rate_runs_with_the_size_that_its_branch_needs(result):
    run = check(VOICE, changes=[(result, result.replace("Tanh", "Sin"))], weights=VOICE_WEIGHTS)
    assert ("sr=16000" in failing(run)) == result.startswith("p")


def test_a_branch_that_takes_both_a_setting_and_a_size_is_reached():
    text = """(float[batch,samples] x, int64 sr) => (float[batch,samples] y) <int64 rate = {16000},
        int64 n = {512}, int64 one = {1}> {
        sizes = Shape(x)  length = Gather(sizes, one)  fits = Equal(length, n)  is_wide = Equal(sr, rate)
        both = And(fits, is_wide)
        y = If(both) <then_branch = a () => (float[batch,samples] p) { p = Tanh(x) },
                      else_branch = b () => (float[batch,samples] q) { q = Relu(x) }>
    }"""
    assert failing(check(text, changes=[("Tanh", "Sin")])) == {"sr=16000,fits-512"}


MERGED = """(float[batch,sequence_length,4] x, float[batch,past_sequence_length,4] past,
    float[batch,total_sequence_length,1] gate, bool[1] use_cache_branch) => (float[batch,?,4] y) {
    y = If(use_cache_branch) <
        then_branch = a () => (float[batch,?,4] p) { all = Concat<axis=1>(past, x)  p = Mul(all, gate) },
        else_branch = b () => (float[batch,?,4] q) { q = Mul(x, gate) }>
}"""


@pytest.mark.parametrize(("old", "name"), [("p = Mul", "use_cache_branch=1"), ("q = Mul", "use_cache_branch=0")])
def test_both_sides_of_a_merged_decoder_run(old, name):
    assert name in failing(check(MERGED, changes=[(old, old.replace("Mul", "Add"))]))


# Masks.

ATTENTION = """(float[batch,seq,8] x, int64[batch,seq] attention_mask) => (float[batch,seq,8] y)
    <int64[1] a1 = {1}, int64 zero = {0}, int64 one = {1}, float f0 = {0}, float f1 = {1}, float big = {-10000},
     float lowest = {-3.4028235e38}, float minus = {-inf}> {
    k = Transpose<perm=[0,2,1]>(x)  scores = MatMul(x, k)
    sizes = Shape(x)  n = Gather(sizes, one)  at = Range(zero, n, one)  column = Unsqueeze(at, a1)
    earlier = LessOrEqual(at, column)
    keys = Cast<to=9>(attention_mask)
    row = Unsqueeze(keys, a1)  seen = Identity(row)
    masked = Where(seen, scores, lowest)
    p = Softmax(masked)
    y = MatMul(p, x)
}"""
CAUSAL = ATTENTION.replace("Identity(row)", "And(row, earlier)")
BY_ADDING = ("masked = Where(seen, scores, lowest)", "bias = Where(seen, f0, big)  masked = Add(scores, bias)")
ONLY_COUNTED = ("keys = Cast<to=9>(attention_mask)", "count = ReduceSum(attention_mask, a1)  keys = Less(at, count)")
GUARD = "raw = Softmax(masked)  bad = IsNaN(raw)  p = Where(bad, f0, raw)"
MODEST = ("scores = MatMul(x, k)", "products = MatMul(x, k)  scores = Tanh(products)")


@pytest.mark.parametrize("text", [ATTENTION, CAUSAL, ATTENTION.replace("attention_mask", "keep")], ids=range(3))
def test_a_build_that_only_counts_the_ones_of_a_mask_fails(text):
    change = [part.replace("attention_mask", "keep") if "keep" in text else part for part in ONLY_COUNTED]
    assert "padded" in failing(check(text, changes=[change]))


def test_a_build_that_fills_the_holes_of_a_mask_fails():
    filled = """rise = CumSum(attention_mask, one)  fall = CumSum<reverse=1>(attention_mask, one)
        inside = Mul(rise, fall)  keys = Cast<to=9>(inside)"""
    assert "padded" in failing(check(ATTENTION, changes=[(ONLY_COUNTED[0], filled)]))


@pytest.mark.parametrize("text", [ATTENTION, CAUSAL], ids=["plain", "causal"])
@pytest.mark.parametrize("words", [[], ["--thorough", "--atol=0.1", "--rtol=0.1"]], ids=["measured", "given"])
def test_two_finite_answers_for_a_wholly_masked_row_agree(text, words):
    run = check(text.replace(*MODEST), *words, changes=[BY_ADDING])
    passes(run, "left padding", "a wholly masked row")
    assert any(output["excused"] for output in run.json["outputs"])


def test_a_fault_beside_a_wholly_masked_row_is_not_excused_with_it():
    """The fault needs a hidden row, and spoils the others."""
    spoilt = """count = ReduceSum(attention_mask, a1)  least = ReduceMin(count)  all = Greater(least, zero)
        raw = Softmax(masked)  p = Where(all, raw, f0)"""
    assert failing(check(ATTENTION, changes=[("p = Softmax(masked)", spoilt)])) == {"hidden"}


@pytest.mark.parametrize("batch", ["batch", "1"])
def test_nan_for_a_wholly_masked_row_is_a_fault_only_against_a_finite_reference(batch):
    bare = ATTENTION.replace("scores, lowest", "scores, minus").replace("batch", batch)
    guarded = bare.replace("p = Softmax(masked)", GUARD)
    assert failing(check(guarded, changes=[(GUARD, "p = Softmax(masked)")])) == {"hidden"}
    run = check(bare, "--fail-on=nan", changes=[("p = Softmax(masked)", GUARD)])
    passes(run, "a wholly masked row")


def test_tokens_are_padded_with_the_token_that_the_model_masks():
    text = ATTENTION.replace("float[batch,seq,8] x, int64[batch,seq] attention_mask", "int64[batch,seq] ids")
    text = text.replace("k = Tr", "x = Gather(table, ids)  k = Tr").replace("scores, lowest", "scores, minus")
    text = text.replace(ONLY_COUNTED[0], "pads = Equal(ids, zero)  keys = Not(pads)").replace(
        "p = Softmax(masked)", GUARD
    )
    assert "hidden" in failing(check(text, changes=[(GUARD, "p = Softmax(masked)")], weights={"table": floats(900, 8)}))


def test_the_attention_operator_is_open_on_a_wholly_masked_row():
    text = """(float[batch,2,seq,4] x, bool[batch,1,seq,seq] mask) => (float[batch,2,seq,4] y) <float f0 = {0},
        float big = {-1e9}> {
        y = Attention(x, x, x, mask)
    }"""
    added = ("y = Attention(x, x, x, mask)", "bias = Where(mask, f0, big)  y = Attention(x, x, x, bias)")
    passes(check(text, changes=[added], opset=23), "a wholly masked row")


def test_a_measure_is_not_taken_of_what_is_left_open():
    run = check(ATTENTION.replace(*MODEST), "--require=cosine>=0.9999", changes=[BY_ADDING])
    passes(run, "left padding")
    assert "a wholly masked row (a measure" in missed(run)


# Empty tensors.

FLATTENED = """(float[proposals,points,4] x) => (float[proposals,?] y) <int64[1] four = {4}, int64[1] rest = {-1}> {
    n = Shape<end=1>(x)  p = Shape<start=1, end=2>(x)  width = Mul(p, four)
    target = Concat<axis=0>(n, width)
    y = Reshape<allowzero=1>(x, target)
}"""
WITH_A_REST = ("(n, width)", "(n, rest)"), ("<allowzero=1>", "")


def test_a_count_is_zero_even_as_the_first_axis():
    assert failing(check(FLATTENED, changes=WITH_A_REST)) == {"empty"}


@pytest.mark.parametrize("name", ["batch", "N", "num_images", "unk__12"])
def test_a_batch_is_never_empty(name):
    passes(check(FLATTENED.replace("proposals", name), changes=WITH_A_REST), "points=0")


POOLED = """(float[batch,points,4] x) => (float[batch,4] mean, float[batch,4] top) <int64[1] a1 = {1},
        float low = {-1e30}> {
    mean = ReduceMean<keepdims=0>(x, a1)
    top = ReduceMax<keepdims=0>(x, a1)
}"""
DIVIDED = "sum = ReduceSum<keepdims=0>(x, a1)  n = Shape<start=1, end=2>(x)  f = Cast<to=1>(n)  mean = Div(sum, f)"


def test_the_mean_of_nothing_is_open_and_the_largest_of_nothing_is_not():
    mean = ("mean = ReduceMean<keepdims=0>(x, a1)", DIVIDED)
    passes(check(POOLED, changes=[mean]), "points=0")
    passes(check(POOLED.replace(*mean), changes=[mean[::-1]]), "points=0")
    run = check(
        POOLED,
        changes=[mean, ("top = ReduceMax<keepdims=0>(x, a1)", "t = ReduceMax<keepdims=0>(x, a1)  top = Max(t, low)")],
    )
    assert [output["name"] for output in run.json["outputs"] if not output["passed"]] == ["top"]


def test_a_loop_gets_no_rounds():
    text = """(float[2] x, int64 n) => (float[2] y) <bool yes = {1}, int64 one = {1}> {
        count = Identity(n)
        y = Loop(count, yes, x) <body = b (int64 i, bool c, float[2] v)
        => (bool d, float[2] w) { d = Identity(c)  w = Cos(v) }>
    }"""
    assert failing(check(text, changes=[("Identity(n)", "Max(n, one)")])) == {"idle"}


def test_a_detector_finds_nothing():
    text = """(float[64] x) => (float[1] y) <float least = {-50}, int64[1] first = {0}, int64[1] one = {1}> {
        sure = Greater(x, least)  found = Compress(x, sure)  y = ReduceSum(found)
    }"""
    one_is_assumed = (
        "y = ReduceSum(found)",
        "some = Gather(found, first)  no = Sub(some, some)  s = ReduceSum(found)  y = Add(s, no)",
    )
    assert check(text, changes=[one_is_assumed]).code == 3


def test_no_signal_is_shorter_than_its_window():
    run = check(
        "(float[1,2,time] x) => (float[1,2,?] y) { y = Conv<pads=[1,1]>(x, w) }", weights={"w": floats(2, 2, 3)}
    )
    assert "time=0" not in run.json["reached"] + run.json["not_reached"]


# Sizes.

POSITIONS = """(float[1,seq] x) => (float[1,seq] y) <int64 zero = {0}, int64 one = {1}, int64 most = {LIMIT}> {
    sizes = Shape(x)  n = Gather(sizes, one)  all = Range(zero, n, one)
    at = Identity(all)
    y = Gather<axis=1>(x, at)
}"""


@pytest.mark.parametrize(("limit", "words"), [(1024, []), (4096, []), (2**15, ["--thorough"]), (2**16, ["--thorough"])])
def test_a_limit_on_the_length_is_found(limit, words):
    run = check(POSITIONS.replace("LIMIT", str(limit - 1)), *words, changes=[("Identity(all)", "Min(all, most)")])
    assert f"past-{max(limit, 4096)}" in failing(run)


def test_attention_is_not_given_a_length_that_would_fill_the_memory():
    run = check(ATTENTION, "--thorough", changes=[("Identity(row)", "And(row, row)")])
    passes(run, "seq past 4,096")
    assert "seq past 32,768 (too costly" in missed(run)


def test_angles_of_very_long_inputs_may_round_apart():
    text = """(float[1,n,8] x) => (float[1,n,8] y) <int64 zero = {0}, int64 one = {1}, int64[1] a1 = {1}> {
        sizes = Shape(x)  n = Gather(sizes, one)  at = Range(zero, n, one)  f = Cast<to=1>(at)
        column = Unsqueeze(f, a1)
        angle = Div(column, period)  wave = Sin(angle)  y = Add(x, wave)
    }"""
    period = 10 ** np.arange(0, 4, 0.5)
    weights = {"period": period.astype(np.float32), "inverse": (1 / period).astype(np.float32)}
    run = check(text, "--thorough", changes=[("Div(column, period)", "Mul(column, inverse)")], weights=weights)
    passes(run, "n past 65,536")


def test_a_device_gets_no_set_beyond_its_limits():
    text = "(float[1,seq,2] x) => (float[1,seq,2] y) { y = Tanh(x) }"
    run = check(text, "-a=--maccel=NNPA", "--thorough")
    passes(run, "seq past 4,096")
    assert "seq=0 (NNPA takes no empty" in missed(run) and "past 32,768 (NNPA takes no size above" in missed(run)


@pytest.mark.parametrize(("block", "extra"), [(48, 0), (100, 1)])
def test_a_length_fills_the_blocks_that_the_model_pads_to(block, extra):
    text = f"""(float[seq] x) => (float[?] y) <int64[1] block = {{{block}}}, int64[1] extra = {{{extra}}},
        int64[1] none = {{0}}> {{
        size = Shape(x)  n = Add(size, extra)  rest = Mod(n, block)  short = Sub(block, rest)
        pad = Mod(short, block)
        pads = Concat<axis=0>(none, pad)  y = Pad(x, pads)
    }}"""
    assert f"fits-{2 * block - extra}" in failing(check(text, changes=[("Mod(short, block)", "Identity(short)")]))


def test_a_length_lies_on_a_threshold_for_lengths():
    text = """(float[seq] x) => (float[seq] y) <int64[1] window = {300}> {
        n = Shape(x)  is_long = Greater(n, window)  other = Neg(x)  y = Where(is_long, other, x)
    }"""
    assert failing(check(text, changes=[("Greater", "GreaterOrEqual")])) == {"fits-300"}


def test_a_model_with_a_length_also_gets_a_large_batch():
    text = POSITIONS.replace("LIMIT", "31").replace("[1,seq]", "[batch,seq]").replace("sizes, one", "sizes, zero")
    assert failing(check(text.replace("axis=1", "axis=0"), changes=[("Identity(all)", "Min(all, most)")])) == {"many"}


# Values.

NORM = """(float[batch,4,256] x) => (float[batch,4,256] y) <int64[1] last = {-1}, float eps = {1e-5}> {
    mean = ReduceMean(x, last)  d = Sub(x, mean)
    squares = Mul(d, d)  variance = ReduceMean(squares, last)
    padded = Add(variance, eps)  spread = Sqrt(padded)  y = Div(d, spread)
}"""
IN_ONE_PASS = (
    "squares = Mul(d, d)  variance = ReduceMean(squares, last)",
    "squares = Mul(x, x)  all = ReduceMean(squares, last)  part = Mul(mean, mean)  variance = Sub(all, part)",
)


def test_the_tolerance_far_from_zero_follows_the_models_own_variance():
    assert "offset" in failing(check(NORM, changes=[IN_ONE_PASS]))
    passes(check(NORM.replace(*IN_ONE_PASS), changes=[IN_ONE_PASS[::-1]]), "values far from zero")
    passes(check(NORM, changes=[("Mul(d, d)", "Pow(d, two)")], weights={"two": np.float32(2)}), "values far from zero")


def test_an_instance_norm_has_no_formula_in_one_pass():
    body = NORM[NORM.index("mean = ") : -1].replace(*IN_ONE_PASS)
    text = NORM[: NORM.index("mean = ")] + "y = InstanceNormalization(x, g, b) }"
    weights = {"g": np.ones(4, np.float32), "b": np.zeros(4, np.float32)}
    assert "offset" in failing(check(text, changes=[("y = InstanceNormalization(x, g, b)", body)], weights=weights))


def test_values_far_from_zero_are_left_out_under_a_rule_that_holds_in_every_set():
    run = check(NORM, "--thorough", "--atol=1e-3", "--rtol=1e-3")
    assert run.code == 0 and "values far from zero (your tolerance" in missed(run)


@pytest.mark.parametrize(
    ("kind", "node", "narrow"),
    [
        ("int64", "Add(x, x)", 6),
        ("int64", "Mul(x, three)", 6),
        ("int64", "CumSum(x, one)", 6),
        ("int64", "Div(x, three)", 6),
        ("int32", "Sub(x, three)", 1),
        ("int32", "ReduceSum(x, last)", 1),
    ],
)
def test_integers_pass_what_a_narrower_type_holds(kind, node, narrow):
    code = 7 if kind == "int64" else 6
    text = f"""({kind}[batch,8] x) => ({kind}[batch,?] y) <{kind} three = {{3}}, int64 one = {{1}},
        int64[1] last = {{1}}> {{
        r = {node}  y = Identity(r)
    }}"""
    run = check(text, changes=[("y = Identity(r)", f"n = Cast<to={narrow}>(r)  y = Cast<to={code}>(n)")])
    assert "large" in failing(run) and f"integers past 2^{31 if code == 7 else 24}" in run.json["reached"]


@pytest.mark.parametrize("node", ["Mul(x, x)", "Sub(x, z)", "MatMul(x, w)", "Neg(x)", "CumSum(x, one)"])
def test_no_drawn_integer_overflows(node):
    text = f"""(int32[batch,8] x, int32[batch,8] z) => (int64[batch,8] y) <int64 one = {{1}}> {{ r = {node}
        y = Cast<to=7>(r) }}"""
    wide = "a = Cast<to=7>(x)  b = Cast<to=7>(z)  v = Cast<to=7>(w)  r = " + node.replace("x", "a").replace(
        "z", "b"
    ).replace("w", "v")
    passes(check(text, changes=[(f"r = {node}", wide)], weights={"w": np.full((8, 8), 100, np.int32)}))


@pytest.mark.parametrize(
    ("shape", "node"),
    [
        ("3", "Gather(x, at)"),
        ("2,3", "Gather(table, at)"),
        ("5,6", "GatherElements<axis=1>(x, at)"),
        ("3,2", "GatherND(x, at)"),
        ("3,1", "ScatterND(x, at, rows)"),
        ("3,6", "ScatterElements(x, at, rows)"),
        ("3,6", 'ScatterElements<reduction="add">(x, at, rows)'),
        ("4", "OneHot(at, depth, values)"),
        ("1", "Slice(x, at, depth)"),
        ("1", "ReduceSum(x, at)"),
    ],
)
def test_every_operator_that_takes_negative_indices_gets_them(shape, node):
    text = f"""(float[5,6] x, int64[{shape}] i, float[3,6] rows) => (float[?] y)
        <int64 zero = {{0}}, int64[1] depth = {{5}}, float[2] values = {{0, 1}}, int64[1] flat = {{-1}}> {{
        at = Identity(i)  r = {node}  y = Reshape(r, flat)
    }}"""
    assert failing(check(text, changes=[("Identity(i)", "Max(i, zero)")], weights={"table": floats(7, 2)})) == {
        "wrapped"
    }


@pytest.mark.parametrize("updates", [4, 12])
def test_the_order_of_a_scatters_updates_is_open(updates):
    text = f"""(float[8,2] x, int64[{updates},1] at, float[{updates},2] new) => (float[8,2] y)
        <int64[1] last = {{-1}}, int64[1] end = {{-99}}, int64[1] a0 = {{0}}> {{ y = ScatterND(x, at, new) }}"""
    backwards = "i = Slice(at, last, end, a0, last)  n = Slice(new, last, end, a0, last)  y = ScatterND(x, i, n)"
    passes(check(text, changes=[("y = ScatterND(x, at, new)", backwards)]), "negative indices")


# Order.

SUPPRESS = """(float[1,n,4] boxes, float[1,1,n] scores) => (int64[?,3] kept)
    <int64[1] most = {100}, float[1] overlap = {0.5}, float[1] least = {0.3}> {
    kept = NonMaxSuppression(boxes, scores, most, overlap, least)
}"""


@pytest.mark.parametrize(
    ("change", "name"), [(("{0.5}", "{0.49999997}"), "overlaps"), (("{0.3}", "{0.29999998}"), "least-scores")]
)
@pytest.mark.parametrize("layout", ["", "<center_point_box=1>"])
def test_boxes_and_scores_lie_right_on_their_thresholds(change, name, layout):
    assert name in failing(check(SUPPRESS.replace("Suppression", f"Suppression{layout}"), changes=[change]))


def test_the_order_of_equal_scores_is_not_judged():
    backwards = """b = Slice(boxes, last, end, a1, last)  s = Slice(scores, last, end, a2, last)
        picked = NonMaxSuppression(b, s, most, overlap, least)  at = Gather<axis=1>(picked, two)
        y = Gather<axis=1>(b, at)"""
    forwards = """picked = NonMaxSuppression(boxes, scores, most, overlap, least)
        at = Gather<axis=1>(picked, two)  y = Gather<axis=1>(boxes, at)"""
    text = f"""(float[1,n,4] boxes, float[1,1,n] scores) => (float[1,?,4] y) <int64[1] most = {{100}},
        float[1] overlap = {{0.5}},
        float[1] least = {{0}}, int64[1] last = {{-1}}, int64[1] end = {{-999999}}, int64[1] a1 = {{1}},
        int64[1] a2 = {{2}}, int64 two = {{2}}> {{ {forwards} }}"""
    passes(check(text, changes=[(forwards, backwards)]), "overlaps at the threshold")


@pytest.mark.parametrize("before", ["Identity(x)", "Sigmoid(x)", "Softmax(x)", "Mul(x, third)"])
def test_a_tie_in_the_inputs_is_not_rounding(before):
    text = f"(float[batch,6] x) => (int64[batch,1] y) <float third = {{0.3}}> {{ s = {before}  y = ArgMax<axis=1>(s) }}"
    assert "tied" in failing(check(text, changes=[("axis=1", "axis=1, select_last_index=1")]))


def test_ties_that_only_rounding_makes_are_excused():
    text = "(float[batch,6] x) => (int64[batch,1] y) { s = Sigmoid(x)  y = ArgMax<axis=1>(s) }"
    passes(check(text, changes=[("Sigmoid", "Identity")]), "ties")


def test_a_scatter_that_adds_runs_again_and_again_with_enough_updates_for_threads():
    text = """(float[edges,2] x, int64[edges,1] at, float[4,256] nodes) => (float[4,256] y) {
        m = MatMul(x, w)  y = ScatterND<reduction="add">(nodes, at, m)
    }"""
    sides = ["-r=-O0 --threads=1", "-t=-O3 --threads=1"]
    assert "repeated runs (left to --thorough)" in missed(check(text, *sides, weights={"w": floats(2, 256)}))
    run = check(text, *sides, "--thorough", weights={"w": floats(2, 256)})
    passes(run, "200 repeated runs")
    [sizes] = [own["sizes"] for own in run.json["input_sets"] if own["name"] == "repeated"]
    assert int(sizes.partition("=")[2]) * 256 >= 2**22


# Valid inputs.

LOOP = """(float[4] x, float step) => (float[4] y) <float start = {1}, float end = {END}, bool yes = {1}> {
    t, y = Loop("", yes, start, x) <body = b (int64 i, bool c, float now, float[4] v)
        => (bool more, float later, float[4] w) {
        later = STEP(now, step)  more = TEST(later, end)  w = Sin(v)
    }>
}"""


@pytest.mark.parametrize("parts", ["2 Add Less", "0 Sub Greater", "100 Mul Less", "0 Add Greater", "0.01 Mul Greater"])
@pytest.mark.parametrize("words", [[], ["--thorough"], ["--trials=1"]], ids=["default", "thorough", "one"])
def test_a_drawn_step_never_makes_a_loop_endless(parts, words):
    end, step, test = parts.split()
    passes(check(LOOP.replace("END", end).replace("STEP", step).replace("TEST", test), "--timeout=20", *words))


def test_a_drawn_divisor_never_makes_a_size_absurd():
    text = """(float[1] x, float interval) => (float[?] y) <float none = {0}, float one = {1}, float span = {1000}> {
        squared = Mul(interval, interval)  n = Div(span, squared)  at = Range(none, n, one)  y = Mul(at, x)
    }"""
    run = check(text)
    assert run.code == 0 and max(output["total"] for output in run.json["outputs"]) <= 4000


@pytest.mark.parametrize(
    "parts",
    [
        "k, overlap, least = Split<num_outputs=3>(config)",
        "k = Gather(config, a0)  overlap = Slice(config, a1, a2)  least = Gather(config, a2)",
    ],
)
def test_each_setting_in_one_input_gets_a_value_that_works(parts):
    text = f"""(float[1,n,4] boxes, float[1,2,n] scores, float[3] config) => (int64[?,3] kept)
        <int64[1] a0 = {{0}}, int64[1] a1 = {{1}}, int64[1] a2 = {{2}}> {{
        {parts}  most = Cast<to=7>(k)  kept = NonMaxSuppression(boxes, scores, most, overlap, least)
    }}"""
    run = check(text)
    passes(run, "overlaps at the threshold", "counts of 0")
    assert not run.warnings and run.json["outputs"][0]["total"]


def test_the_bounds_of_a_clip_are_in_order():
    run = check("(float[64] x, float low, float high) => (float[64] y) { y = Clip(x, low, high) }")
    assert run.code == 0 and not run.json["outputs"][0]["vacuous"]


@pytest.mark.full
def test_the_lengths_of_a_grouped_attention_agree_with_its_tensors():
    model = parse(
        """(float[1,seq,32] q, float[1,seq,16] k, float[1,seq,16] v, float[1,1,past,16] pk,
        float[1,1,past,16] pv, int32[1] last, int32 total)
        => (float[1,seq,32] y, float[1,1,?,16] a, float[1,1,?,16] b) {
        y, a, b = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(q, k, v, pk, pv, last, total)
    }""",
        opset=18,
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    passes(on_openvino(model))


@pytest.mark.full
def test_openvino_suppresses_a_box_that_overlaps_by_just_the_threshold():
    assert "overlaps" in failing(on_openvino(SUPPRESS))


def test_a_loop_without_a_count_gets_no_rounds():
    text = """(float[2] x, int64 n) => (float[2] y) <int64 zero = {0}, int64 one = {1}, bool yes = {1}> {
        go = Less(zero, n)
        y = Loop("", go, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
            done = Add(i, one)  d = Less(done, n)  w = Cos(v) }>
    }"""
    assert failing(check(text, changes=[("Less(zero, n)", "Identity(yes)")])) == {"idle-pinned"}


def test_a_loop_that_its_data_ends_gets_other_data():
    text = """(float[2,8] x) => (float[2,8] y) <float least = {0.01}, float half = {0.5}, bool yes = {1}> {
        sizes = Abs(x)  top = ReduceMax<keepdims=0>(sizes)  go = Greater(top, least)
        y = Loop("", go, x) <body = b (int64 i, bool c, float[2,8] v) => (bool d, float[2,8] w) {
            w = Mul(v, half)  s = Abs(w)  t = ReduceMax<keepdims=0>(s)  d = Greater(t, least) }>
    }"""
    assert failing(check(text, changes=[("Greater(top, least)", "Identity(yes)")]))


def test_a_loop_that_few_draws_end_gets_one_of_those():
    text = """(float[2] x) => (float[2] y) <float most = {-0.06}, bool yes = {1}> {
        y = Loop("", yes, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
            w = Identity(v)  t = ReduceMin<keepdims=0>(v)  d = Greater(t, most) }>
    }"""
    passes(check(text, "--timeout=20"))


def test_a_plain_count_is_no_trait_of_a_detector():
    run = check("""(float[2] x, int64 n) => (float[2] y) { y = Loop(n, "", x)
        <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) { d = Identity(c)  w = Cos(v) }> }""")
    assert run.json["reached"] == ["counts of 0"]


@pytest.mark.parametrize("branch", ["p", "q"])
def test_a_trait_is_reached_in_either_branch(branch):
    text = """(float[5] x, int64[3] at, bool c) => (float[3] y) <int64 zero = {0}> {
        y = If(c) <then_branch = a () => (float[3] p) { pi = Identity(at)  p = Gather(x, pi) },
                   else_branch = b () => (float[3] q) { qi = Identity(at)  q = Gather(x, qi) }>
    }"""
    run = check(text, changes=[(f"{branch}i = Identity(at)", f"{branch}i = Max(at, zero)")])
    assert failing(run) == {f"c={int(branch == 'p')},wrapped"}


@pytest.mark.parametrize("node", ["Equal", "Less"])
def test_large_integers_lie_close_together(node):
    text = f"(int64[8] a, int64[8] b) => (bool[8] y) {{ y = {node}(a, b) }}"
    in_floats = (f"y = {node}(a, b)", f"f = Cast<to=11>(a)  g = Cast<to=11>(b)  y = {node}(f, g)")
    assert "close" in failing(check(text, changes=[in_floats]))


def test_an_exact_fit_allows_for_what_the_model_has_added():
    text = """(float[n] x) => (float[?] y) <float[1] first = {1}, int64[1] block = {48}, int64[1] none = {0}> {
        all = Concat<axis=0>(first, x)  size = Shape(all)  rest = Mod(size, block)  short = Sub(block, rest)
        pad = Mod(short, block)  pads = Concat<axis=0>(none, pad)  y = Pad(all, pads)
    }"""
    assert failing(check(text, changes=[("Mod(short, block)", "Identity(short)")])) == {"fits-47", "fits-95"}


def test_a_length_ends_with_a_window():
    text = """(float[1,1,n] x) => (float[1,1,?] y) <int64[6] pads = {0,0,0,0,0,44}> {
        padded = Pad(x, pads)  y = MaxPool<kernel_shape=[45], strides=[45]>(padded)
    }"""
    assert failing(check(text, changes=[(",44}", ",45}")])) == {"fits-90"}


def test_the_thresholds_of_two_sizes_are_met_together():
    text = """(float[1,rows,columns] x) => (float[1,rows,columns] y) <int64[1] h = {24}, int64[1] w = {40}> {
        r = Shape<start=1, end=2>(x)  c = Shape<start=2>(x)  a = Equal(r, h)  b = Equal(c, w)  both = And(a, b)
        other = Neg(x)  y = Where(both, other, x)
    }"""
    assert failing(check(text, changes=[("Neg", "Abs")])) == {"fits-24x40"}


BIASED = """(float[batch,seq,8] x, float[batch,1,seq] bias) => (float[batch,seq,8] y) <float f0 = {0},
        float big = {-1e9}> {
    k = Transpose<perm=[0,2,1]>(x)  scores = MatMul(x, k)
    low = Identity(bias)  masked = Add(scores, low)
    p = Softmax(masked)  y = MatMul(p, x)
}"""


def test_what_is_added_to_scores_hides_with_infinity_too():
    spoilt = ("low = Identity(bias)", "none = Mul(bias, f0)  low = Add(bias, none)")
    assert "padded-3" in failing(check(BIASED, changes=[spoilt]))


def test_floats_that_are_multiplied_by_a_very_low_constant_are_a_mask():
    selected = (
        "low = Mul(bias, big)  masked = Add(scores, low)",
        "hide = Cast<to=9>(bias)  masked = Where(hide, big, scores)",
    )
    passes(check(BIASED.replace("Identity(bias)", "Mul(bias, big)"), changes=[selected]), "left padding")


def test_large_scores_are_open_only_in_rows_that_a_mask_has_to_hide():
    passes(check(CAUSAL, changes=[BY_ADDING]), "a wholly masked row")
    clipped = (
        "p = Softmax(masked)",
        "most = Constant<value=float{4000}>()  less = Min(masked, most)  p = Softmax(less)",
    )
    assert failing(check(ATTENTION, changes=[clipped])) >= {"sunken"}


def test_a_scale_that_the_model_joins_with_ones_is_not_one():
    text = """(float[1,2,6,6] x, float[1] scale) => (float[?,?,?,?] y) <float[2] ones = {1,1}> {
        scales = Concat<axis=0>(ones, scale, scale)  y = Resize<mode="linear">(x, "", scales)
    }"""
    assert "first" in failing(
        check(text, changes=[('"linear"', '"linear", coordinate_transformation_mode="asymmetric"')])
    )


def test_a_saved_reference_keeps_its_repeated_runs(monkeypatch):
    save("(float[4,8] x) => (float[4,1] y) { y = ReduceMean<axes=[1]>(x) }")
    words = ["-m", "model.onnx", "--backend", "ort", "--thorough", "--save-ref", "saved"]
    passes(call(*words), "20 repeated runs")
    asked, of_set = [], Runs.of_set
    monkeypatch.setattr(Runs, "of_set", lambda runs, trial: asked.append(of_set(runs, trial)) or asked[-1])
    assert call(*words, "--skip-ref").code == 0 and max(asked) == 20
