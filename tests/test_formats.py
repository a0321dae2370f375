"""Round trips of the tensor formats, and fuzzing of every parser: a clear error or a right result."""

import contextlib
import io
import json
import shlex
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import ADD, floats, parse, save
from hypothesis import given, settings
from hypothesis import strategies as st

from checkmodel import UsageError
from checkmodel.backends.ort.backend import OrtBackend
from checkmodel.graph import model as model_file
from checkmodel.inputs import grammar
from checkmodel.inputs.generate import Recipe, generate
from checkmodel.inputs.shapes import choose_shapes
from checkmodel.suite import suite_file, tasks
from checkmodel.tensors import dtypes, numpy_files, pb_files, wire
from checkmodel.tensors.tensor import Tensor, to_value, values_digest
from checkmodel.values import options
from checkmodel.values.ports import Port

PORTS = [Port("x", 1, ("n", 3)), Port("ids:0", 7, (None,))]


@st.composite
def tensors(draw, types=dtypes.ALL):
    dtype, shape = draw(st.sampled_from(types)), tuple(draw(st.lists(st.integers(0, 3), max_size=3)))
    size = int(np.prod(shape))
    if dtype.kind == "string":
        return Tensor.from_numpy(
            np.array(draw(st.lists(st.text(max_size=4), min_size=size, max_size=size)), object).reshape(shape)
        )
    raw = draw(st.binary(min_size=(length := dtypes.packed_size(dtype, size)), max_size=length))
    return Tensor(
        dtype, shape, dtypes.unpack(dtype, bytes(byte & 1 for byte in raw) if dtype.kind == "bool" else raw, size)
    )


def same(first, second):
    return values_digest([{"": first}]) == values_digest([{"": second}])


@given(
    st.recursive(
        st.none() | tensors(),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.integers() | st.text(), inner, max_size=2),
        max_leaves=4,
    )
)
def test_the_wire_format_round_trips(value):
    wire.write(Path("v.json"), [{"name \n": value}])
    assert same(wire.read(Path("v.json"))[0]["name \n"], value)


@settings(max_examples=300)
@given(tensors())
def test_pb_files_round_trip_and_agree_with_onnx(tensor):
    pb_files.write(Path("t.pb"), "t", tensor)
    assert same(pb_files.read(Path("t.pb"))[1], tensor)
    if tensor.dtype.code in onnx.TensorProto.DataType.values() and tensor.dtype.kind != "string":
        theirs = onnx.numpy_helper.to_array(onnx.load_tensor("t.pb"))
        assert same(to_value(theirs), tensor)
        assert same(pb_files.from_proto(onnx.numpy_helper.from_array(theirs)), tensor)


@pytest.mark.parametrize(
    "dtype", [dtype for dtype in dtypes.ALL if dtype.code < 24 and dtype.kind != "string"], ids=lambda dtype: dtype.name
)
def test_typed_fields_read_as_onnx_reads_them(dtype):
    proto = onnx.helper.make_tensor(
        "t", dtype.code, [3], [1, 0, 1] if dtype.kind == "bool" else [1, 0, -3 if dtype.storage.kind in "if" else 3]
    )
    assert same(pb_files.from_proto(proto), to_value(onnx.numpy_helper.to_array(proto)))


@given(
    tensors([dtype for dtype in dtypes.ALL if not dtype.ml_name and dtype.kind != "string"]),
    st.sampled_from("<>"),
    st.sampled_from("CF"),
)
def test_numpy_files_round_trip_in_any_layout(tensor, byte_order, order):
    array = np.array(tensor.numpy(), tensor.dtype.storage.newbyteorder(byte_order), order=order)
    np.save("t.npy", array)
    np.savez_compressed("t.npz", t=array)
    assert same(numpy_files.read_npy(Path("t.npy")), tensor) and same(numpy_files.read_npz(Path("t.npz"))["t"], tensor)


def test_a_tensor_too_large_for_protobuf_gets_a_data_file(monkeypatch):
    monkeypatch.setattr(pb_files, "LARGEST_INLINE_BYTES", 1000)
    tensor = to_value(floats(100_000))
    assert [path.name for path in pb_files.write(Path("t.pb"), "t", tensor)] == ["t.pb", "t.pb.data"]
    assert same(pb_files.read(Path("t.pb"))[1], tensor)
    assert np.array_equal(onnx.numpy_helper.to_array(onnx.load_tensor("t.pb"), "."), tensor.numpy())


def test_an_outline_leaves_large_weights_on_disk_and_loses_nothing():
    weights = {"big": floats(100_000), "small": floats(3), "more": floats(50_000, seed=1)}
    model = model_file.load(save(ADD, weights=weights), Path())
    assert model.proto.ByteSize() < 1000 and model.proto.graph.node == parse(ADD).graph.node
    assert all(
        np.array_equal(model.read(tensor).numpy(), weights[tensor.name]) for tensor in model.proto.graph.initializer[1:]
    )


def damaged(data):
    edits = st.lists(st.tuples(st.integers(0, len(data) - 1), st.binary(max_size=2)), min_size=1, max_size=3)

    def apply(changes):
        result = bytearray(data)
        for position, new in changes:
            result[position : position + 1] = new
        return bytes(result)

    return edits.map(apply) | st.integers(0, len(data)).map(lambda size: data[:size])


def archived(array):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("a.npy"), npy(array), zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@settings(max_examples=300)
@pytest.mark.parametrize(
    ("name", "data", "read"),
    [
        ("t.npy", npy(floats(2, 3)), lambda path: [numpy_files.read_npy(path)]),
        ("t.npz", archived(floats(2, 3)), lambda path: list(numpy_files.read_npz(path).values())),
        (
            "t.pb",
            pb_files.to_proto(to_value(floats(2, 3)), "t").SerializeToString(),
            lambda path: [pb_files.read(path, "tensor")[1]],
        ),
        (
            "t.json",
            json.dumps([{"t": {"type": "int8", "shape": [2, 3], "offset": 1}}]).encode(),
            lambda path: [value for values in wire.read(path) for value in values.values()],
        ),
    ],
    ids=["npy", "npz", "pb", "manifest"],
)
@given(source=st.data())
def test_damaged_data_files(name, data, read, source):
    Path(name).write_bytes(source.draw(damaged(data)))
    Path("t.bin").write_bytes(bytes(8))
    try:
        assert all(tensor.stored().shape == tensor.shape for tensor in read(Path(name)))
    except UsageError as error:
        assert name in str(error) and "\n" not in str(error)


def soup(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=2), max_size=8).map("".join)


@settings(max_examples=300)
@given(soup("0", "1", "-1", "x", "n", "ids:0", ":", ",", "-", "3", "2x3", "0:", "99999999999"))
def test_fuzzed_shapes(text):
    with contextlib.suppress(UsageError):
        shapes = choose_shapes(PORTS, grammar.parse_shapes(text, PORTS), {})
        assert shapes["x"][1:] == (3,) and len(shapes["ids:0"]) == 1 and min(*shapes["x"], *shapes["ids:0"]) >= 0


@settings(max_examples=300)
@given(
    soup("0:", "1:", "min", "max", "val", "soz", "-1", "2.5", "1e30", "1e999", "9", ","),
    soup("float32:", "int64:", "-", "3", "1e30", "nan", ","),
)
def test_fuzzed_values_and_bounds(fills, bounds):
    with contextlib.suppress(UsageError):
        lower = grammar.parse_bounds(bounds, "--lower-bound")
        recipe = Recipe(PORTS, {"x": (2, 3), "ids:0": (4,)}, {}, grammar.parse_fills(fills, PORTS), lower, {})
        values = generate(recipe, 0, [0, 1])[0][0]
        assert np.isfinite(values["x"].numpy()).all() and values["ids:0"].shape == (4,)


@settings(max_examples=300)
@given(
    soup(
        "-O2",
        "-O9",
        " ",
        "--disable",
        "--config",
        "--threads",
        "--maccel",
        "--march",
        "=",
        "NNPA",
        "z16",
        "4",
        "'",
        ",",
    )
)
def test_fuzzed_flags_are_understood_or_refused(text):
    model = model_file.load(save(ADD), Path())
    with contextlib.suppress(UsageError):
        flags = options.OPTIONS["test"].read(text)
        assert OrtBackend(flags, None, model).flags[: len(flags)] == tuple(shlex.split(text))


SUITE = b"""defaults: &d {backend: ort, rtol: 1e-3, arch: {s390x: {skip: slow}}}
cases:
  - model: [model.onnx]
    test: [-O1, -O3]
    <<: *d
    atol: {y: 1}
    xfail: why
"""


@settings(max_examples=400)
@given(damaged(SUITE))
def test_fuzzed_suites(data):
    save(ADD)
    Path("suite.yaml").write_bytes(data)
    try:
        found = tasks.expand(suite_file.load(Path("suite.yaml")), Path(), "amd64", {}, Path)
        assert len({task.label.name for task in found}) == len(found)
    except UsageError as error:
        assert "suite.yaml" in str(error)
