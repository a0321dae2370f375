"""Writing models, one weight at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path

from checkmodel.graph import walk
from checkmodel.graph.model import SMALL_TENSOR_BYTES, Model
from checkmodel.system.files import naming
from checkmodel.tensors import dtypes, external, outline, pb_files
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor

_ALIGNMENT = 64
_LARGEST_EMBEDDED_BYTES = 2**28


class WeightFile:
    """The external data of the models that are written to one folder."""

    def __init__(self, folder: Path, name: str = "weights.bin") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / name
        self._size = self.path.stat().st_size if self.path.exists() else 0  # a job may compile more than once

    def add(self, name: str, tensor: Tensor) -> pb.TensorProto:
        if tensor.nbytes < SMALL_TENSOR_BYTES or tensor.dtype.kind == "string":
            return pb_files.to_proto(tensor, name)
        blocks: Iterable[bytes | memoryview] = (
            tensor.little_endian() if tensor.dtype.bits >= 8 else [dtypes.pack(tensor.dtype, tensor.stored())]
        )
        offset = self._size + -self._size % _ALIGNMENT
        with naming(self.path), self.path.open("ab") as stream:
            stream.write(bytes(offset - self._size))
            stream.writelines(blocks)
            self._size = stream.tell()
        proto = pb.TensorProto(name=name, data_type=tensor.dtype.code, dims=tensor.shape)
        outline.refer_to_file(proto, self.path.name, offset, self._size - offset)
        return proto

    def adopt(self, proto: pb.ModelProto, source: Model) -> None:
        """Copy in the weights that `proto` still reads from `source`."""
        for tensor in filter(external.is_external, walk.all_tensors(proto)):
            if external.extent_of(tensor).location != self.path.name:
                tensor.CopyFrom(self.add(tensor.name, source.read(tensor)))

    @staticmethod
    def apart_from(source: Model, folder: Path, stem: str = "model") -> WeightFile:
        """One whose name the source does not use, so that `adopt` can tell the two apart."""
        name = f"{stem}.weights"
        while any(file.name == name for file in source.files):
            name += "_"
        return WeightFile(folder, name)


def write_outline(proto: pb.ModelProto, path: Path, like: Model) -> Model:
    """Write a model whose external data already lies beside `path`."""
    with naming(path):
        path.write_bytes(proto.SerializeToString())
    locations = {external.extent_of(item).location for item in filter(external.is_external, walk.all_tensors(proto))}
    return Model(path, like.label, like.origin, proto, tuple(path.parent / name for name in sorted(locations)))


def write_copy(proto: pb.ModelProto, source: Model, path: Path, embed: bool = False) -> Model:
    """Write `proto`, which this changes, with its own copy of the weights that it reads from `source`.

    With `embed`, weights of a moderate size go into the model file itself.
    """
    weights = WeightFile.apart_from(source, path.parent, path.stem)
    outside = list(filter(external.is_external, walk.all_tensors(proto)))
    if embed and sum(external.extent_of(tensor).length for tensor in outside) <= _LARGEST_EMBEDDED_BYTES:
        for tensor in outside:
            tensor.CopyFrom(pb_files.to_proto(source.read(tensor), tensor.name))
    if outside:
        weights.adopt(proto, source)
    return write_outline(proto, path, source)


def write_in_memory(proto: pb.ModelProto, path: Path) -> None:
    """Write a caller's ModelProto without changing it, even one that is too large for protobuf."""
    weights = WeightFile(path.parent)
    sizes = (
        dtypes.packed_size(dtypes.of_code(item.data_type), math.prod(item.dims)) for item in proto.graph.initializer
    )
    if sum(sizes) > _LARGEST_EMBEDDED_BYTES:
        proto = walk.copy_of(proto)
        for tensor in proto.graph.initializer:
            tensor.CopyFrom(weights.add(tensor.name, pb_files.from_proto(tensor)))
    with naming(path):
        path.write_bytes(proto.SerializeToString())


def with_pinned_random(model: Model, seed: int, path: Path) -> Model:
    """A copy in which every random operator has a seed, taken from its place among them."""
    proto = walk.copy_of(model.proto)
    for position, node in enumerate(walk.unseeded_random_nodes(proto, surely=False)):
        own = (seed + position) % 2**24 or 2**24  # to some backends, 0 means no seed
        if node.op_type == "Dropout":
            node.attribute.add(name="seed", type=pb.AttributeProto.INT, i=own)
        else:
            node.attribute.add(name="seed", type=pb.AttributeProto.FLOAT, f=float(own))
    return write_copy(proto, model, path)
