"""Round trips of the tensor formats, and damaged files: a clear error or a right result."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import damaged, floats
from hypothesis import given, settings
from hypothesis import strategies as st

from checkmodel import UsageError
from checkmodel.tensors import dtypes, numpy_files, pb_files, wire
from checkmodel.tensors.tensor import Tensor, to_value, values_digest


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
    message = wire.write(Path("unmade/v.json"), [{"name \n": value}], as_message=True)
    assert same(wire.read(Path("unmade/v.json"), message)[0]["name \n"], value) and not Path("unmade").exists()


@pytest.mark.parametrize("large", [floats(7000), floats(100_000), np.array(["a" * 50_000], object)])
def test_what_is_too_large_for_a_message_goes_into_files(large):
    sets = [{"x": to_value(values)} for values in (floats(3), large, floats(5))]
    assert wire.write(Path("new/v.json"), iter(sets), as_message=True) == ""
    assert values_digest(wire.read(Path("new/v.json"))) == values_digest(sets)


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
@pytest.mark.full
def test_damaged_data_files(name, data, read, source):
    Path(name).write_bytes(source.draw(damaged(data)))
    Path("t.bin").write_bytes(bytes(8))
    try:
        assert all(tensor.stored().shape == tensor.shape for tensor in read(Path(name)))
    except UsageError as error:
        assert name in str(error) and "\n" not in str(error)
