"""The models and files that a diagnosis writes for itself. All its models share one file of weights."""

from __future__ import annotations

import functools
import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.names import named_copy
from checkmodel.graph.writing import WeightFile, write_outline
from checkmodel.system.files import value_digest, write_text
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor


class CandidateFiles:
    def __init__(self, folder: Path) -> None:
        self._folder, self._weights = folder, WeightFile(folder, "diagnosis.weights")

    def adopt(self, model: Model) -> pb.ModelProto:
        """A copy to cut, in which every node has a name and comes after those that it reads."""
        proto = named_copy(model.proto)
        for graph in walk.graphs(proto.graph):
            walk.sort_nodes(graph)
        self._weights.adopt(proto, model)
        return proto

    def constant(self, name: str, value: Tensor) -> pb.TensorProto:
        return self._weights.add(name, value)

    def write(self, proto: pb.ModelProto, like: Model) -> Callable[[], Model]:
        @functools.cache
        def model() -> Model:
            name = hashlib.sha256(proto.SerializeToString()).hexdigest()[:16]
            return write_outline(proto, self._folder / f"{name}.onnx", like)

        return model

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def save_file(self, name: str, text: str) -> Path:
        write_text(path := self._folder / value_digest(text)[:16] / Path(name).name, text)
        return path
