"""With two models, names are no evidence: values correspond by structure and by value, or it is undetermined."""

import random
import subprocess

import numpy as np
import pytest
from helpers import blamed, floats, halved, parse
from renamed import WAYS, renamed

from checkmodel import check

pytestmark = pytest.mark.full

SETTINGS = {"backend": "ort", "test": "-O0", "trials": 1, "input_value": "0:min-1max1", "diagnose": True}
WEIGHTS = {name: floats(8, 8, seed=seed, scale=0.4) for seed, name in enumerate("wuvk")}
PORTS = "(float[4,8] x) => (float[4,8] y)"


def chain(body, **weights):
    return parse(f"{PORTS} {{ {body} }}", weights=WEIGHTS | weights)


def blame(sound, faulty, **how):
    """Of a renamed copy, under the nodes' old names."""
    other, old = renamed(faulty, **how)
    found = blamed(check(sound, test_model=other, **SETTINGS))
    return [({old.get(name, name) for name in nodes}, kind) for nodes, kind in found]


def random_pair(seed):
    """A graph with shared weights and skips, a copy with one fault, and the node to blame."""
    dice, lines = random.Random(seed), []
    for number in range(14):
        last, earlier = (f"v{number - 1}" if number else "x"), dice.choice(["x", *(line[0] for line in lines)])
        choices = [("MatMul", f"{last}, {dice.choice('wuv')}"), ("Add", f"{last}, {earlier}"), ("Tanh", last)]
        lines.append([f"v{number}", *dice.choice([*choices, ("Sin", last), ("Mul", f"{last}, g")])])

    def model():
        body = " ".join(f"{name} = {operator}({operands})" for name, operator, operands in lines)
        return chain(f"{body} y = Neg(v13)", g=1 + floats(8, scale=0.2), h=-1 - floats(8, seed=1, scale=0.2))

    sound, victim = model(), dice.choice(lines)
    first = victim[2].split(",")[0]
    if seed % 3 == 0:
        victim[1:] = {"MatMul": ["MatMul", f"{first}, k"], "Mul": ["Mul", f"{first}, h"]}.get(victim[1], ["Cos", first])
    elif seed % 3 == 1:
        victim[1:] = ["Softsign", first]
    else:
        lines.insert(lines.index(victim), ["inner", *victim[1:]])
        victim[1:] = ["Cos", "inner"]
    return sound, model(), victim[0]


@pytest.mark.parametrize("seed", range(9))
def test_renaming_a_test_models_insides_never_changes_the_blame(seed):
    sound, faulty, victim = random_pair(seed)
    as_it_is = blamed(check(sound, test_model=faulty, **SETTINGS))
    assert as_it_is == [({victim}, "wrong-code")]
    assert blame(sound, faulty, way=WAYS[seed // 3 % 3], seed=seed, nodes=True, reorder=True) == as_it_is


def test_repeated_blocks_without_node_names():
    body = " ".join(f"m{n} = MatMul(v{n}, w) v{n + 1} = LeakyRelu <alpha = 0.5> (m{n})" for n in range(6))
    body = f"v0 = Abs(x) {body} y = Neg(v6)"
    sound, faulty = chain(body), renamed(chain(body.replace("0.5> (m3)", "0.2> (m3)")), "shifted")[0]
    for node in (*sound.graph.node, *faulty.graph.node):
        node.name = ""
    result = check(sound, test_model=faulty, reproducer="repro", **SETTINGS)
    assert blamed(result) == [({"LeakyRelu_8"}, "wrong-code")]
    assert subprocess.run(["repro/1/run.sh"], capture_output=True).returncode == 1


LAYERS = """a = MatMul(x, w) b = Add(a, c) t = Tanh(b)  d = MatMul(t, u) e = Add(d, c) s = Sin(e)
    f = MatMul(s, v) g = Add(f, c) y = Add(g, t)"""
FUSED = "b = Gemm(x, w, c) t = Tanh(b)  e = Gemm(t, u, c) s = Sin(e)  g = Gemm(s, v, c) y = Add(t, g)"


@pytest.mark.parametrize(
    ("before", "after", "guilty"),
    [
        ("(x, w, c)", "(x, k, c)", [{"b"}]),
        ("Tanh", "Cos", [{"t"}]),
        ("t = Tanh(b)  e = Gemm(t, u, c) s = Sin", "t = Cos(b)  e = Gemm(t, u, c) s = Erf", [{"t"}, {"s"}]),
    ],
)
def test_faults_before_and_among_fused_nodes(before, after, guilty):
    found = blame(chain(LAYERS, c=floats(8)), chain(FUSED.replace(before, after), c=floats(8)), nodes=True)
    assert found == [(nodes, "wrong-code") for nodes in guilty]


def test_sound_nodes_that_were_inserted_before_a_fault_are_not_blamed():
    detour = LAYERS.replace("s = Sin(e)", "p = Transpose(e) q = Transpose(p) i = Identity(q) s = Cos(i)")
    assert blame(chain(LAYERS, c=floats(8)), chain(detour, c=floats(8))) == [({"s"}, "wrong-code")]


def test_a_removed_node_that_two_others_read_is_named_once():
    body = "m = MatMul(x, w) r = Relu(m) a = MatMul(r, u) b = Sin(r) y = Add(a, b)"
    faulty = chain(body.replace("r = Relu(m) ", "").replace("(r", "(m"))
    (culprit,) = check(chain(body), test_model=renamed(faulty, "shifted")[0], **SETTINGS).diagnosis.culprits
    assert (culprit.nodes, culprit.sites) == (["r"], []) and "lacks r" in culprit.evidence


def test_a_new_node_is_not_cleared_by_a_reader_that_hides_its_error():
    body = "a = Sin(x) b = Mul(a, zero) c = Add(b, x) d = Tanh(a) y = Add(c, d)"
    faulty = body.replace("b = Mul(a,", "n = Cos(a) b = Mul(n,").replace("Tanh(a)", "Erf(n)")
    ((nodes, _),) = blame(chain(body, zero=np.float32(0)), chain(faulty, zero=np.float32(0)))
    assert nodes == {"n", "d"}


def test_permuted_weights_on_both_sides_of_a_fault_are_not_blamed():
    body, order = "a = MatMul(x, w) r = LeakyRelu <alpha = 0.5> (a) b = MatMul(r, u) y = Tanh(b)", np.roll(range(8), 3)
    faulty = chain(body.replace("0.5", "0.1"), w=WEIGHTS["w"][:, order], u=WEIGHTS["u"][order])
    assert blame(chain(body), faulty) == [({"r"}, "wrong-code")]


def test_where_nothing_corresponds_the_answer_is_undetermined():
    sound = chain("s = Sin(x) a = MatMul(s, w) t = Tanh(a) b = MatMul(t, u) y = Erf(b)")
    turned = """s = Sin(x) p = Transpose(s) a = MatMul(wt, p) t = Sigmoid(a) b = MatMul(ut, t) q = Transpose(b)
        y = Erf(q)"""
    faulty, _ = renamed(chain(turned, wt=WEIGHTS["w"].T.copy(), ut=WEIGHTS["u"].T.copy()))
    (culprit,) = check(sound, test_model=faulty, **SETTINGS).diagnosis.culprits
    assert (culprit.kind, culprit.minimal) == ("undetermined", False) and "could not be aligned" in culprit.evidence
    assert "t" in culprit.nodes and not {"s", "y"} & {*culprit.nodes}


def layers(numbers, weights=None, biases=None, activation="Relu", has_skips=False):
    """Each layer has the weights and the bias of its number, unless these give it another's."""
    body, last, stored = "", "x", {}
    for n in numbers:
        stored[f"w{n}"] = floats(8, 8, seed=10 + (weights or {}).get(n, n), scale=0.4)
        stored[f"b{n}"] = floats(8, seed=30 + (biases or {}).get(n, n))
        body += f"m{n} = MatMul({last}, w{n}) a{n} = Add(m{n}, b{n}) r{n} = {activation}(a{n}) "
        body += f"s{n} = Add({last}, r{n}) " * has_skips
        last = f"{'s' if has_skips else 'r'}{n}"
    return parse(f"{PORTS} {{ {body} y = Neg({last}) }}", weights=stored)


@pytest.mark.parametrize(
    ("change", "guilty"),
    [
        ({"biases": {0: 2, 2: 0}}, {"a0", "a2"}),
        ({"weights": {1: 3, 3: 1}}, {"m1", "m3"}),
        ({"weights": {0: 2, 1: 3, 2: 0, 3: 1}}, {"m0", "m1", "m2", "m3"}),
    ],
)
def test_swapped_weights_are_blamed_on_their_readers_alone(change, guilty):
    assert blame(layers(range(5)), layers(range(5), **change)) == [(guilty, "wrong-code")]


@pytest.mark.parametrize("gone", [0, 2, 4])
def test_a_missing_or_a_new_layer_is_named_and_its_neighbours_are_not(gone):
    whole, short = (layers(own, activation="Tanh") for own in (range(5), [n for n in range(5) if n != gone]))
    nodes = [f"m{gone}", f"a{gone}", f"r{gone}"]
    (culprit,) = check(whole, test_model=renamed(short)[0], **SETTINGS).diagnosis.culprits
    assert (culprit.nodes, culprit.sites) == (nodes, []) and f"lacks m{gone}" in culprit.evidence
    assert blame(short, whole) == [({*nodes}, "wrong-code")]


def test_a_missing_block_with_a_skip_does_not_shift_the_blame_to_the_next():
    assert blame(layers(range(4), has_skips=True), layers([1, 2, 3], has_skips=True)) == [({"s0"}, "wrong-code")]


ATTENTION = """q = MatMul(x, w) a = MatMul(x, u) t = Transpose(a) s = MatMul(q, t) h = Mul(s, quarter)
    p = Softmax <axis = 1> (h) y = MatMul(p, x)"""


def test_a_scale_that_was_folded_into_weights_before_a_fault_is_not_blamed():
    folded = ATTENTION.replace("h = Mul(s, quarter)", "").replace("1> (h)", "0> (s)")
    assert blame(chain(ATTENTION, quarter=np.float32(0.25)), chain(folded, w=WEIGHTS["w"] / 4)) == [
        ({"p"}, "wrong-code")
    ]


def test_a_folded_scale_that_misses_a_bias_is_undetermined():
    body, more = ATTENTION.replace("q = MatMul(x, w)", "m = MatMul(x, w) q = Add(m, c)"), {"c": floats(8)}
    folded = chain(body.replace("h = Mul(s, quarter)", "").replace("(h)", "(s)"), w=WEIGHTS["w"] / 4, **more)
    ((nodes, kind),) = blame(chain(body, quarter=np.float32(0.25), **more), folded)
    assert kind == "undetermined" and "q" in nodes


@pytest.mark.parametrize(("axes", "expected"), [((1, 0), ({"p"}, "wrong-code")), ((0, 0), ({*"mdp"}, "undetermined"))])
def test_a_shift_before_a_faulty_softmax_is_blamed_only_in_doubt(axes, expected):
    sound = chain("a = MatMul(x, w) p = Softmax <axis = 1> (a) y = MatMul(p, u)")
    shifted = "m = ReduceMax <axes = [{}]> (a) d = Sub(a, m) p = Softmax <axis = {}> (d)".format(*axes)
    assert blame(sound, chain(f"a = MatMul(x, w) {shifted} y = MatMul(p, u)")) == [expected]


@pytest.mark.parametrize(
    "move", [np.roll(np.eye(8), 3, 0), 4 * np.eye(8), np.diag(np.arange(2, 10))], ids=["order", "scale", "channels"]
)
def test_moved_weights_around_a_forgotten_bias_are_undetermined(move):
    body = "a = MatMul(x, w) b = Add(a, c) r = Relu(b) d = MatMul(r, u) y = Tanh(d)"
    moved = {"w": WEIGHTS["w"] @ move, "u": np.linalg.inv(move) @ WEIGHTS["u"]}
    faulty = chain(body, c=floats(8), **{name: own.astype(np.float32) for name, own in moved.items()})
    assert blame(chain(body, c=floats(8)), faulty) == [({*"abrd"}, "undetermined")]


def test_two_scales_that_could_not_cancel_are_both_blamed():
    body = "a = MatMul(x, w) r = Relu(a) d = MatMul(r, u) y = Tanh(d)"
    assert blame(chain(body), chain(body, w=2 * WEIGHTS["w"], u=2 * WEIGHTS["u"])) == [({"a", "d"}, "wrong-code")]


@pytest.mark.parametrize(
    ("condition", "is_swapped", "alpha", "guilty"),
    [("Not(g)", True, 0.5, "e"), ("Not(g)", False, 1.0, "c"), ("Identity(g)", True, 1.0, "y")],
)
@pytest.mark.parametrize("comparison", ["Less", "Greater"])
def test_an_if_that_was_negated_or_swapped(comparison, condition, is_swapped, alpha, guilty):
    def model(condition, is_swapped, alpha):
        first = f"first () => (float[4,8] t) {{ e = Elu <alpha = {alpha}> (x) t = Tanh(e) }}"
        second = "second () => (float[4,8] s) { n = Neg(x) s = Sigmoid(n) }"
        branches = "then_branch = {}, else_branch = {}".format(*(first, second)[:: -1 if is_swapped else 1])
        return f"r = ReduceMax <keepdims = 0> (x) g = {comparison}(r, edge) c = {condition} y = If(c) <{branches}>"

    # A fault in the first branch has to be reached. The other faults show whichever is taken.
    edge = np.float32(-9 if comparison == "Greater" and alpha != 1 else 9)
    sound = chain(model("Identity(g)", False, 1.0), edge=edge)
    assert blame(sound, chain(model(condition, is_swapped, alpha), edge=edge)) == [({guilty}, "wrong-code")]


BODIES = {
    "If": """yes = Constant <value = bool {1}> () r = If(yes) <
        then_branch = first () => (float[4,8] c) { a = MatMul(s, w) b = Tanh(a) c = Sin(b) },
        else_branch = second () => (float[4,8] d) { d = Abs(s) }>""",
    "Loop": """n = Constant <value = int64 {3}> () yes = Constant <value = bool {1}> () r = Loop(n, yes, s) <
        body = turn (int64 i, bool go, float[4,8] h) => (bool on, float[4,8] c) {
            on = Identity(go) a = MatMul(h, w) b = Tanh(a) c = Sin(b) }>""",
}


@pytest.mark.parametrize("operator", BODIES)
def test_a_fault_inside_a_renamed_body(operator):
    body = f"s = Erf(x) {BODIES[operator]} y = Neg(r)"
    assert blame(chain(body), chain(body.replace("Tanh", "Cos")), nodes=True) == [({"b"}, "wrong-code")]


def test_the_maker_of_a_missing_value_is_not_found_by_its_name():
    body = "a = Abs(x) b = Neg(a) y = Sin(b)"
    faulty = chain("a = Neg(b) y = Sin(a)")
    (culprit,) = check(chain(body), test_model=faulty, **SETTINGS).diagnosis.culprits
    assert culprit.evidence.endswith("makes b. In the other model, that is the work of a.")


def test_a_fault_and_an_overflow_in_a_renamed_float16_model():
    sound = chain(LAYERS, c=floats(8))
    assert blame(sound, halved(chain(LAYERS.replace("Sin", "Cos"), c=floats(8)), keep_io_types=True), nodes=True) == [
        ({"s"}, "wrong-code")
    ]
    model = chain("a = MatMul(x, w) b = Mul(a, big) s = Mul(b, b) r = Sqrt(s) y = Div(r, big)", big=np.float32(900))
    found = check(
        model,
        test_model=renamed(halved(model, keep_io_types=True))[0],
        **SETTINGS | {"test_backend": "reference", "test": ""},
    )
    assert blamed(found) == [({"s"}, "overflow")]


def test_a_devices_nodes_are_not_looked_up_in_the_reference_by_name():
    model = parse("(float[4,8] x) => (float[4,8] y, float[4,8] z) { y = MatMul(x, w) z = Abs(x) }", weights=WEIGHTS)
    other, _ = renamed(model, "shifted", nodes=True)
    settings = SETTINGS | {"test_model": other, "test": "-O0 --maccel=NNPA"}
    result = check(model, **settings)
    assert result.passed and result.test.accelerator.nodes_on == ["z"]
