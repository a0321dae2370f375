"""The table of operators, against ONNX's schemas and against what the operators really compute."""

import ast
import typing
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import floats, parse, save
from onnx.reference import ReferenceEvaluator

import checkmodel
from checkmodel.graph import arithmetic, operators
from checkmodel.graph import model as model_file
from checkmodel.graph.operators import ROWS, TABLE
from checkmodel.graph.read import demands, valid_values
from checkmodel.graph.read.traits import traits_of
from checkmodel.graph.read.usage import Usage
from checkmodel.graph.rewrite import noisy_model
from checkmodel.graph.rewrite.noise_nodes import noise_inputs
from checkmodel.graph.signature import open_orders, signature_of

VARIADIC = onnx.defs.OpSchema.FormalParameterOption.Variadic
VERSIONS = defaultdict(list)
for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
    VERSIONS[f"{schema.domain}.{schema.name}".lstrip(".")].append(schema)
OF_ONNX = {name: row for name, row in TABLE.items() if not name.startswith("com.microsoft.")}


def types_of(name, slot):
    """All that the operand may have, in any version."""
    ports = [schema.inputs[slot] for schema in VERSIONS[name] if slot < len(schema.inputs)]
    return {kind for port in ports for kind in port.types}


def test_each_operator_exists_and_has_one_row():
    assert not OF_ONNX.keys() - VERSIONS.keys()
    source = ast.parse(Path(operators.__file__).read_text())
    [rows] = [node.value for node in source.body if isinstance(node, ast.AnnAssign) and node.target.id == "ROWS"]
    assert len(rows.keys) == len(ROWS) and len(" ".join(ROWS).split()) == len(TABLE)


def test_each_operand_exists_and_has_a_type_that_suits_it():
    whole = ("index", "coordinates", "row", "label", "sequence length", "k", "axes", "shape", "sizes", "pads", "count")
    for name, row in OF_ONNX.items():
        most = max(len(schema.inputs) for schema in VERSIONS[name])
        assert len(row.operands) <= most, name
        assert not row.is_variadic or VERSIONS[name][-1].inputs[-1].option == VARIADIC, name
        for slot, operand in enumerate(row.operands):
            if operand.role in whole:
                assert "tensor(int64)" in types_of(name, slot) or "tensor(int32)" in types_of(name, slot), (name, slot)
            if operand.role in ("scale", "scales", "variance", "ratio", "threshold"):
                assert "tensor(float)" in types_of(name, slot), (name, slot)


def test_the_table_agrees_with_what_the_schemas_say():
    standard = {name: versions[-1] for name, versions in VERSIONS.items() if not name.startswith("ai.onnx.preview")}
    for name, schema in standard.items():
        row, kinds = operators.named(name), {entry.type for entry in schema.attributes.values()}
        assert (row.action == "encloses") == (onnx.defs.OpSchema.AttrType.GRAPH in kinds), name
        assert row.is_random == ("seed" in schema.attributes and name != "Dropout"), name
        if name.startswith(("Reduce", "Global")):
            assert row.span == "reduction", name
        axes = [slot for slot, port in enumerate(schema.inputs) if port.name == "axes"]
        assert all(row.operand(slot).role == "axes" for slot in axes), name


def test_every_role_has_one_rule_and_an_operand():
    roles = sorted(typing.get_args(operators.Role))
    assert sorted([*demands._FIXED, *demands._RULES]) == roles
    assert sorted({operand.role for row in TABLE.values() for operand in row.operands} - {None}) == roles


def one_operand(wanted):
    """The standard operators that run on one float tensor, with no attributes."""
    for name, row in OF_ONNX.items():
        schema = VERSIONS[name][-1]
        is_plain = schema.min_input == schema.min_output == 1 and "tensor(float)" in types_of(name, 0)
        is_complete = not any(entry.required for entry in schema.attributes.values())
        if wanted(row) and is_plain and is_complete and not schema.domain and "Sequence" not in name:
            yield name


def evaluate(name, x):
    node = onnx.helper.make_node(name, ["x"], ["y"])
    graph = onnx.helper.make_graph(
        [node], "main", [onnx.helper.make_tensor_value_info("x", 1, None)], [onnx.ValueInfoProto(name="y")]
    )
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(onnx.helper.make_model(graph)).run(None, {"x": x})[0]


def test_a_unary_operator_commutes_with_reordering():
    x, order = floats(12), np.random.RandomState(0).permutation(12)
    names = list(one_operand(lambda row: row.is_unary))
    assert len(names) > 30
    for name in names:
        np.testing.assert_allclose(evaluate(name, x[order]), evaluate(name, x)[order], 1e-6, err_msg=name)


def test_what_moves_or_picks_makes_no_new_number():
    x = floats(1, 2, 3, 3)
    names = [name for name in one_operand(lambda row: row.action in ("moves", "picks")) if "Optional" not in name]
    assert len(names) > 10
    for name in names:
        if name != "Split":  # which must be told the number of parts
            result, keeps = evaluate(name, x).ravel(), TABLE[name].keeps
            assert set(np.abs(result)) <= {0, *np.abs(x).ravel()}, name
            assert not keeps or set(result) == set(x.ravel()), name
            assert keeps != "order" or list(result) == list(x.ravel()), name


@pytest.mark.parametrize(
    ("call", "jumps"),
    [
        *((call, True) for call in ("Floor(x)", "ThresholdedRelu(x)", "Shrink(x)", "Mod(x, x)", "Less(x, x)")),
        *((f"Cast <to = {code}> (x)", code not in (1, 11)) for code in (1, 6, 9, 10, 11)),
        *((call, False) for call in ("Relu(x)", "Add(x, x)", "DequantizeLinear(x, x)", "local.Floor(x)")),
        ("local.QLinearAdd(x)", True),
        ("ai.onnx.ml.TreeEnsembleRegressor(x)", True),
    ],
)
def test_which_nodes_jump_at_a_threshold(call, jumps):
    assert arithmetic.may_jump(parse(f"(float[2] x) => (y) {{ y = {call} }}").graph.node[0]) == jumps


def usage_of(text, **options):
    model = model_file.load(save(text, **options), Path("scratch"))
    ports = signature_of(model.proto.graph).inputs
    shapes = {port.name: port.dims for port in ports}
    return Usage(model, shapes), ports, shapes


@pytest.mark.parametrize(
    "step",
    [
        "j = GatherElements(i, places)",
        "j = CastLike(i, places)",
        "s = SequenceConstruct(places, i) j = ConcatFromSequence <axis = 0> (s)",
    ],
)
def test_an_index_is_followed_through_whatever_moves_it(step):
    text = f"(int64[2] i) => (y) <int64[2] places = {{1, 0}}> {{ {step} y = Gather(table, j) }}"
    valid = valid_values.valid_values(*usage_of(text, weights={"table": floats(5)}))
    assert (valid["i"].low, valid["i"].high) == (0, 4)


def test_a_threshold_is_followed_through_values_and_not_through_conditions():
    text = """(float[4] x, float[4] c) => (y) <float seven = {7}> {
        b = Cast <to = 9> (c) w = Where(b, x, x) y = Greater(w, seven) }"""
    traits = traits_of(*usage_of(text)[:2])
    assert (traits["x"].thresholds, traits["c"].thresholds) == ((7,), ())


@pytest.mark.parametrize(("call", "names"), [("Erf", ("i", "y")), ("Floor", ("i", "y")), ("Softmax", ("i",))])
def test_an_open_order_goes_through_every_unary_operator(call, names):
    model = parse(f"(float[4] x) => (y, i) <int64[1] k = {{2}}> {{ v, i = TopK <sorted = 0> (x, k) y = {call}(v) }}")
    assert [order.names for order in open_orders(model.graph)] == [names]


def test_noise_leaves_a_sequence_alone():
    model = parse(
        """(float[4] x) => (float[8] y) {
            s = SequenceConstruct(x) t = SequenceInsert(s, x) y = ConcatFromSequence <axis = 0> (t) }"""
    )
    noisy, x = noisy_model.jittered(model, noisy_model.Narrowing(1e-3)).proto, floats(4)
    inputs = {"x": x} | {name: value.numpy() for name, value in noise_inputs(0, 1.0).items()}
    result = checkmodel.check(noisy, inputs=inputs, backend="ort", golden=lambda *_, **__: np.tile(x, 2), atol=0.05)
    assert result.status == "pass" and result.outputs[0].max_abs > 0
