"""Idioms, mutators and the rules of validity."""

import contextlib
from collections import Counter
from pathlib import Path
from random import Random

import onnx
import pytest

from checkmodel import UsageError
from checkmodel.hunt.generator.building import build, merged
from checkmodel.hunt.generator.drafts import MUTATORS, draft_of, require_usable
from checkmodel.hunt.generator.sketch import sketch_of
from checkmodel.hunt.generator.spelling import BUILT_IN, Idiom, read_idioms, spell
from checkmodel.hunt.generator.validity import Invalid
from checkmodel.tensors.tensor import values_digest

IDIOMS = read_idioms(BUILT_IN)
ONE = "one (float[4] x) => (y) <float[2] c = {1, 2}> {\n  y = ${Relu|Neg}(x)  # a } in a comment\n}\n"


def valid_cases(seed, indices, idioms=IDIOMS):
    for index in indices:
        with contextlib.suppress(Invalid):
            draft = draft_of(idioms, seed, index)
            yield draft, draft.build()


def digest(built):
    return built.proto.SerializeToString(), values_digest([built.inputs])


def test_every_built_in_idiom_has_a_name_of_its_own_and_is_valid_however_it_is_spelt():
    assert len({idiom.name for idiom in IDIOMS}) == len(IDIOMS) > 100
    for idiom in IDIOMS:
        for number in range(6):
            built = build(sketch_of(spell(idiom, Random(number).choice)), number)
            onnx.checker.check_model(built.proto, full_check=True)


def test_a_case_depends_only_on_its_seed_and_index_and_most_cases_are_valid():
    def digests(seed, indices):
        return {draft.index: digest(built) for draft, built in valid_cases(seed, indices)}

    first = digests(7, range(200))
    assert first == digests(7, reversed(range(200))) and len(first) > 130
    assert not set(first.values()) & set(digests(8, range(200)).values())


def test_mutated_models_pass_the_full_checker_alone_and_merged():
    models = [built for _, built in valid_cases(1, range(300))]
    for built in models:
        onnx.checker.check_model(built.proto, full_check=True)
    alike = [built for built in models if built.opsets == models[0].opsets][:40]
    whole, inputs = merged(alike)
    onnx.checker.check_model(whole, full_check=True)
    assert len(whole.graph.output) == sum(len(built.proto.graph.output) for built in alike)
    assert len(inputs) == sum(len(built.inputs) for built in alike)


def test_merged_graphs_share_no_open_size():
    """A compiler may take two sizes of one name for equal."""
    part = build(sketch_of("one (float[batch3,2] x) => (y) { a = Relu(x) y = Neg(a) }"), 0)
    graph = merged([part, part])[0].graph
    rows = {info.name: info.type.tensor_type.shape.dim[0].dim_param for info in (*graph.input, *graph.output)}
    first_x, second_x, first_y, second_y = rows.values()
    assert first_x == first_y != second_x == second_y


@pytest.mark.parametrize("mutator", MUTATORS, ids=lambda mutator: mutator.__name__)
def test_each_mutator_makes_valid_models_that_differ_from_their_idioms(mutator):
    endings = Counter()
    for number, idiom in enumerate(IDIOMS * 3):
        sketch = sketch_of(spell(idiom, (random := Random(number)).choice))
        if endings[True] < 2 and (edit := mutator(sketch, random)):
            before = digest(build(sketch, 0))
            with contextlib.suppress(Invalid, LookupError):
                edit.apply(sketch)
                sketch.prune()
                endings[digest(build(sketch, 0)) != before] += 1
    assert endings[True] == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(int32 x, int32[4,4] s) => (y) { y = PRelu(x, s) }", "broadcast to the result"),
        ("(float[1,2,2,2] x) => (y) { y = AveragePool <kernel_shape = [3, 3]> (x) }", "kernel is larger"),
        ("(float[1,2,2,2] x) => (y) { y = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (x) }", "kernel is larger"),
        ("(float[1,2,2,2] x, float[2] w) => (y) { y = Conv <kernel_shape = [1, 1]> (x, w) }", "rank of the input"),
        ("(float[4] x) => (y) <float[1] low = {0}> { y = Clip(x, low) }", "must be a scalar"),
        ("(int8[4] x) => (y) <float s = {-1}> { y = DequantizeLinear(x, s) }", "must be positive"),
        ("(int8[4,4] x) => (y) <float[2] s = {1, 1}> { y = DequantizeLinear(x, s) }", "each place on its axis"),
        ("() => (y) <int32[1] b = {-2147483648}, float s = {1}> { y = DequantizeLinear(b, s) }", "overflows"),
        ("(float[0,4] x) => (y) { y = ReduceMax(x) }", "at least one element"),
        ("(float[4] x) => (y) <float r = {0.5}, bool t = {1}> { y = Dropout(x, r, t) }", "random"),
        ("(float[4] x) => (y) <int64[1] k = {2}> { v, i = TopK <sorted = 0> (x, k) y = Softmax(v) }", "is open"),
        ("(float[4] x) => (y) { y = RandomNormalLike(x) }", "random"),
        ("(float[4] x, float[3] z) => (y) { y = Add(x, z) }", "Incompatible dimensions"),
        ("(float[1,2,0,2] x) => (y) { y = GlobalAveragePool(x) }", "at least one element"),
        ("(float[1] x) => (y) <int64[2] s = {99999, 99999}> { y = Expand(x, s) }", "too large"),
    ],
)
def test_models_that_onnx_leaves_undefined_are_never_run(text, cause):
    with pytest.raises(Invalid, match=cause):
        build(sketch_of(f"case {text}"), 0)


def test_open_sizes_of_one_name_stay_equal():
    """A compiler may rely on that, so it would be blamed for inputs that the model itself rules out."""
    idiom = Idiom("sum", "sum (float[batch,length] x, float[batch,length] other) => (y) { y = Add(x, other) }")
    reshaped = 0
    for _, built in valid_cases(1, range(300), [idiom]):
        sizes = {
            (dim.dim_param, size)
            for info in built.proto.graph.input
            if info.name in built.inputs
            for dim, size in zip(info.type.tensor_type.shape.dim, built.inputs[info.name].shape, strict=True)
            if dim.dim_param
        }
        assert len(sizes) == len(dict(sizes))
        reshaped += len({value.shape for value in built.sources.values()}) > 1
    assert reshaped > 5


def test_a_variable_is_one_choice_throughout_and_linked_ones_change_together():
    idiom = Idiom("g", "$a, $b = 1; 2 | 3; ${4|5}\n$c = $a$a\n$a $b $c ${x|${y|z}}")
    spelt = {spell(idiom, Random(number).choice) for number in range(200)}
    assert spelt == {f"{numbers} {letter}" for numbers in ("1 2 11", "3 4 33", "3 5 33") for letter in "xyz"}


@pytest.mark.parametrize(
    "data",
    [
        ONE.encode(),
        b"\xef\xbb\xbf" + ONE.encode(),
        ONE.replace("\n", "\r\n").encode(),
        ONE.strip().replace("  ", "\t").encode(),
    ],
)
def test_a_file_of_idioms_is_read_as_people_save_it(data):
    Path("own.idioms").write_bytes(data)
    (idiom,) = read_idioms(Path("own.idioms"))
    operators = {sketch_of(spell(idiom, Random(number).choice)).nodes[0].op_type for number in range(20)}
    assert (idiom.name, operators) == ("one", {"Relu", "Neg"})


def test_a_printed_model_is_an_idiom():
    _, built = next(valid_cases(3, range(100)))
    Path("found.onnxtext").write_text(onnx.printer.to_text(built.proto))
    (idiom,) = read_idioms(Path())
    again = build(sketch_of(spell(idiom, Random(0).choice)), 0)
    assert onnx.printer.to_text(again.proto) == onnx.printer.to_text(built.proto)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing\n", "holds no idiom"),
        (ONE + "two (float[4] x) => (y) {\n y = Relu(x)\n", "own.idioms:4: this is not a whole graph"),
        (ONE.replace("${Relu|Neg}", "$op"), r"own.idioms:1: one cannot be read: \$op is not declared"),
        (ONE.replace("Neg", "Neg <"), "one cannot be read"),
        (ONE.replace("${Relu|Neg}", "Rleu"), "no operator Rleu in opset 17"),
        (ONE.replace("${Relu|Neg}(x)", "Add(x, c)"), "one is not a valid model.*Incompatible"),
        (ONE.replace("float[4] x", "x"), "x must be a tensor"),
    ],
)
def test_a_bad_idiom_is_refused_with_its_place_and_cause(text, cause):
    Path("own.idioms").write_text(text)
    with pytest.raises(UsageError, match=cause):
        list(map(require_usable, read_idioms(Path("own.idioms"))))
