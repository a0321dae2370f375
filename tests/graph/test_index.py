"""The index of a graph, on random graphs with bodies, against what changes when they are run."""

import itertools
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import floats, parse, save
from onnx.reference import ReferenceEvaluator

from checkmodel.graph import model as model_file
from checkmodel.graph import walk
from checkmodel.graph.index import Index, needed_nodes
from checkmodel.graph.read.traits import traits_of
from checkmodel.graph.read.usage import Usage
from checkmodel.graph.read.valid_values import valid_values
from checkmodel.graph.rewrite import inline
from checkmodel.graph.rewrite.cut import Cutter
from checkmodel.graph.signature import signature_of

SEEDS = range(30)
BRANCHES = "If(yes) <then_branch = t () => (r) { r = %s(w) }, else_branch = e () => (s) { s = Neg(w) }>"
INPUTS = ("a", "b", "c")


def random_lines(dice, scope, visible, depth):
    """Each makes three floats. Names go by depth and position, so that bodies side by side repeat them."""
    visible, lines = list(visible), []

    def body(own):
        inner, last = random_lines(dice, f"{name}x", [*visible, *own], depth - 1)
        return f"{inner} {name}r = Identity({last})"

    for number in range(dice.randint(2, 5)):
        name, first, second = f"{scope}{number}", dice.choice(visible), dice.choice(visible)
        kind = dice.choice(["Add", "Add", "Sin", "Shape", "CastLike", *["If", "Loop"] * depth])
        if kind == "If":
            branches = (
                f"{side}_branch = {side} () => (float[3] {name}r) {{ {body([])} }}" for side in ("then", "else")
            )
            lines.append(f"{name} = If(yes) <{', '.join(branches)}>")
        elif kind == "Loop":
            ports = f"(int64 {name}i, bool {name}g, float[3] {name}v) => (bool {name}m, float[3] {name}r)"
            inside = f"{name}m = Identity({name}g) {body([f'{name}v'])}"
            lines.append(f"{name} = Loop(two, yes, {first}) <body = step {ports} {{ {inside} }}>")
        elif kind == "Shape":
            lines.append(f"{name}s = Shape({first}) {name} = Reshape({second}, {name}s)")
        else:
            lines.append(f"{name} = Sin({first})" if kind == "Sin" else f"{name} = {kind}({first}, {second})")
        visible.append(name)
    return " ".join(lines), visible[-1]


def random_model(seed, depth=2):
    lines, last = random_lines(random.Random(seed), "v", [*INPUTS, "w"], depth)
    inputs = ", ".join(f"float[3] {name}" for name in INPUTS)
    constants = "<bool yes = {1}, int64 two = {2}, float[3] w = {1, 2, 3}>"
    return parse(f"({inputs}) => (float[3] {last}) {constants} {{ {lines} }}")


def every_value(model, changed=None):
    feeds = {name: floats(3, seed=seed + 9 * (name == changed)) for seed, name in enumerate(INPUTS)}
    return ReferenceEvaluator(model).run(None, feeds, intermediate=True)


def captured(graph):
    inner = {name for node in graph.node for name in [*node.input, *itertools.chain(*map(captured, walk.bodies(node)))]}
    return inner - {info.name for info in graph.input} - {name for node in graph.node for name in node.output}


@pytest.mark.parametrize("seed", SEEDS)
def test_flattening_gives_each_value_its_own_name_and_changes_no_result(seed):
    model = random_model(seed)
    flat, output = inline.flattened(model), model.graph.output[0].name
    onnx.checker.check_model(flat)
    names = [name for node in walk.all_nodes(flat) for name in node.output]
    assert len(names) == len(set(names)) and inline.is_flat(flat)
    assert np.array_equal(every_value(flat)[output], every_value(model)[output])


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_it_knows_the_maker_and_every_reader_of_each_value(seed, nested):
    graph = inline.flattened(random_model(seed)).graph
    index, nodes = Index(graph, nested), list(walk.nested_nodes(graph.node) if nested else graph.node)
    assert len(index.nodes) == len(nodes) and set(index.tensors) == {"yes", "two", "w"}
    for name in [*INPUTS, *(name for node in walk.nested_nodes(graph.node) for name in node.output)]:
        assert index.maker(name) == next((node for node in nodes if name in node.output), None)
        direct = [(node.output[0], slot) for node in nodes for slot, own in enumerate(node.input) if own == name]
        capturing = {node.output[0] for node in nodes if any(name in captured(body) for body in walk.bodies(node))}
        assert sorted((node.output[0], slot) for node, slot in index.uses(name)) == sorted(direct)
        assert sorted(node.output[0] for node in index.reading_nodes(name)) == sorted({*dict(direct), *capturing})


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("seed", SEEDS)
def test_what_changes_with_an_input_is_downstream_of_it(seed, depth):
    """Without bodies nothing else is. A body may read a value and make no use of it."""
    model = inline.flattened(random_model(seed, depth))
    index, before = Index(model.graph, nested=True), every_value(model)
    values = {name for node in model.graph.node for name in node.output} | set(INPUTS)
    for source in INPUTS:
        after, reached = every_value(model, source), index.downstream([source]) & values
        changed = {name for name in values if not np.array_equal(before[name], after[name])}
        assert changed <= reached if depth else changed == reached
        assert reached == {name for name in values if source in index.upstream([name])}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_needed_nodes_compute_the_output_and_none_is_spare(seed):
    model = random_model(seed)
    output, pruned = model.graph.output[0].name, walk.copy_of(model)
    walk.replace_items(pruned.graph.node, needed_nodes(model.graph.node, [output]))
    onnx.checker.check_model(pruned)
    assert np.array_equal(every_value(pruned)[output], every_value(model)[output])
    index = Index(pruned.graph)
    assert all(index.readers(name) or name == output for name in index.producer)


def test_a_weight_inside_a_body_reaches_what_follows_the_body():
    text = """(bool c, float[2] x) => (y, z) { z = Neg(x)
        v = If(c) <then_branch = t () => (r) { w = Constant <value = float[2] {3, 4}> () r = Abs(w) },
                   else_branch = e () => (s) { s = Neg(x) }>
        y = Neg(v) }"""
    assert Index(parse(text).graph, nested=True).downstream(["w"]) == {"w", "r", "v", "y"}


def usage_of(text):
    model = model_file.load(save(text), Path("scratch"))
    ports = signature_of(model.proto.graph).inputs
    shapes = {port.name: port.dims for port in ports}
    return Usage(model, shapes), ports, shapes


@pytest.mark.parametrize("tables", [("2] {1, 2", "4] {1, 2, 3, 4"), ("4] {1, 2, 3, 4", "2] {1, 2")])
def test_an_index_fits_both_of_two_tables_that_branches_call_alike(tables):
    branches = (
        f"{side}_branch = {side} () => (float[3] r) {{ t = Constant <value = float[{table}}}> () r = Gather(t, i) }}"
        for side, table in zip(("then", "else"), tables, strict=True)
    )
    text = f"(bool c, int64[3] i) => (float[3] y) {{ y = If(c) <{', '.join(branches)}> }}"
    assert valid_values(*usage_of(text))["i"].high == 1


def test_an_input_sets_a_size_through_a_value_that_a_loop_carries():
    text = """(int64[1] n, float[1] x) => (m, y) <int64 two = {2}, bool yes = {1}> {
        m, y = Loop(two, yes, n, x) <body = step (int64 i, bool go, int64[1] k, float[1] v) => (more, l, w) {
            more = Identity(go) l = Identity(k) many = Tile(v, k) w = ReduceSum(many) }> }"""
    traits = traits_of(*usage_of(text)[:2])
    assert traits["n"].sets_sizes and not traits["x"].sets_sizes


@pytest.mark.parametrize(
    ("step", "is_constant"),
    [
        ("Neg(w)", True),
        ("Dropout(w, half, no)", True),
        ("Dropout(w, half, yes)", False),
        (
            "If(yes) <then_branch = t () => (r) { r = RandomNormalLike(w) }, else_branch = e () => (s) { s = Neg(w) }>",
            False,
        ),
    ],
)
def test_what_is_drawn_at_random_is_no_constant(step, is_constant):
    constants = "<float[2] w = {1, 2}, float half = {0.5}, bool yes = {1}, bool no = {0}>"
    assert ("y" in Cutter(parse(f"() => (y) {constants} {{ y = {step} }}")).constants) == is_constant
