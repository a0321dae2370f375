"""A model file and its outline: the graph, with large weights left on disk."""

from __future__ import annotations

import importlib
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from checkmodel.graph import walk
from checkmodel.system.files import is_utf8, naming, suffix_of
from checkmodel.tensors import external, outline, pb_files
from checkmodel.tensors.protos import DecodeError, pb
from checkmodel.tensors.tensor import SMALL_FILE_BYTES, OpenFile, Tensor
from checkmodel.values.errors import UsageError

SMALL_TENSOR_BYTES = 2048
_GRAPH_FIELD, _INITIALISER_FIELD = 7, 5
_ORT_FORMAT = b"ORTM"


@dataclass(frozen=True, eq=False)
class Model:
    path: Path  # what backends are given
    label: str  # what reports call it
    origin: Path  # the user's own file, beside which a compiler may look for settings
    outline: pb.ModelProto | None  # None for .mlir, which only its compiler reads
    data_files: tuple[Path, ...] = ()
    _open_files: dict[str, OpenFile] = field(default_factory=dict, repr=False)

    def require_onnx(self) -> pb.ModelProto:
        if self.outline is None:
            raise UsageError(f"{self.label} is MLIR, which only the onnx-mlir backend reads")
        return self.outline

    @property
    def proto(self) -> pb.ModelProto:
        return self.require_onnx()

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path, *self.data_files)

    @property
    def data_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.data_files)

    def read(self, tensor: pb.TensorProto) -> Tensor:
        try:
            return pb_files.from_proto(tensor, self._open)
        except UsageError as error:
            raise UsageError(f"{self.label}: tensor {tensor.name!r}: {error}") from None

    def _open(self, extent: external.Extent) -> OpenFile:
        if extent.location not in self._open_files:
            if len(self._open_files) > 64:  # a model may keep each tensor in a file of its own
                self._open_files.clear()
            self._open_files[extent.location] = OpenFile(self.path.parent / extent.location)
        return self._open_files[extent.location]


def load(path: Path, scratch: Path, label: str | None = None) -> Model:
    """Read and check a model. One that backends could not open as it is goes into the folder `scratch`."""
    label = label or str(path)
    external.reject_placeholder(path, "model")
    origin = path = path.absolute()
    if suffix_of(path) == ".mlir":  # its compiler goes by the extension
        return Model(path if path.suffix == ".mlir" else _copy(path, scratch / "model.mlir"), label, origin, None)
    with path.open("rb") as stream:
        if stream.read(8)[4:] == _ORT_FORMAT:
            raise UsageError(
                f"model {label} is in ONNX Runtime's own .ort format, which is already optimised and is not ONNX; "
                "give the .onnx file that it was converted from"
            )
    if suffix_of(path) in (".onnxtext", ".onnxtxt"):
        path = _convert_text(path, scratch, label)
    elif not is_utf8(path):  # which ONNX Runtime and onnx cannot open
        for location in external_locations(origin):
            _copy(external.locate(origin, location, 0), scratch / location)
        path = _copy(origin, scratch / "model.onnx")
    try:
        proto = _read_outline(OpenFile(path))
    except DecodeError:
        raise UsageError(f"model {label} is truncated, or is not an ONNX model") from None
    if not proto.HasField("graph") or not proto.opset_import:
        missing = "opset" if proto.HasField("graph") else "graph"
        raise UsageError(f"model {label} is truncated, or is not an ONNX model: it has no {missing}")
    if not all(isinstance(entry.name, str) for entry in (*proto.graph.input, *proto.graph.output)):
        raise UsageError(f"model {label} is damaged: the name of an input or output is not UTF-8")
    model = Model(path, label, origin, proto, _data_files(path, proto))
    for tensor in walk.all_tensors(proto):
        # Shape inference needs the values of small tensors.
        if external.is_external(tensor) and external.extent_of(tensor).length < SMALL_TENSOR_BYTES:
            tensor.CopyFrom(pb_files.to_proto(model.read(tensor), tensor.name))
    return model


def external_locations(path: Path) -> set[str]:
    """The files beside a model that it needs, whether or not they are there yet."""
    try:
        tensors = filter(external.is_external, walk.all_tensors(_read_outline(OpenFile(path))))
    except DecodeError:
        return set()  # `load` reports it
    locations = {external.extent_of(tensor).location for tensor in tensors} - {outline.own_location(path)}
    return {location for location in locations if not external.escapes(location)}


def _copy(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(source, target)


def _convert_text(path: Path, scratch: Path, label: str) -> Path:
    importlib.import_module("onnx")  # first, or this could get the half of it that another thread has imported
    parser = importlib.import_module("onnx.parser")
    try:
        proto = parser.parse_model(path.read_text(encoding="utf-8-sig"))
    except (parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise UsageError(f"model {label} is not valid ONNX text: {' '.join(cause.split())[:300]}") from None
    scratch.mkdir(parents=True, exist_ok=True)
    with naming(scratch):
        (scratch / "model.onnx").write_bytes(proto.SerializeToString())
    return scratch / "model.onnx"


def _read_outline(file: OpenFile) -> pb.ModelProto:
    proto = pb.ModelProto()
    if file.size <= SMALL_FILE_BYTES:
        proto.ParseFromString(file.read(0, file.size))
        return proto
    for part in outline.fields(file, 0, file.size):
        if part.number != _GRAPH_FIELD:
            proto.MergeFromString(file.read(part.start, part.end - part.start))
            continue
        unread = part.payload
        for item in outline.fields(file, part.payload, part.end):
            if item.number == _INITIALISER_FIELD and item.end - item.payload > 2 * SMALL_TENSOR_BYTES:
                proto.graph.MergeFromString(file.read(unread, item.start - unread))
                outline.outline_tensor(file, item.payload, item.end, proto.graph.initializer.add())
                unread = item.end
        proto.graph.MergeFromString(file.read(unread, part.end - unread))
    return proto


def _data_files(path: Path, proto: pb.ModelProto) -> tuple[Path, ...]:
    ends: dict[str, int] = {}
    for tensor in filter(external.is_external, walk.all_tensors(proto)):
        try:
            extent = external.extent_of(tensor)
        except UsageError as error:
            raise UsageError(f"model {path}: {error}") from None
        ends[extent.location] = max(ends.get(extent.location, 0), extent.offset + extent.length)
    files = (external.locate(path, location, end) for location, end in ends.items())
    return tuple(file for file in files if file != path)
