"""What lies behind each output of a model, as far as one pass over its graph can tell."""

from __future__ import annotations

import functools

from checkmodel.graph import arithmetic
from checkmodel.graph.index import Index
from checkmodel.graph.signature import signature_of
from checkmodel.tensors.protos import pb


class OutputOrigins:
    def __init__(self, model: pb.ModelProto) -> None:
        self._model, self._index = model, Index(model.graph, nested=True)
        rounding = [node for node in self._index.nodes if arithmetic.rounds(node, None, None)]
        self._count, self._rounded = len(rounding), self._index.downstream(name for n in rounding for name in n.output)

    def rounding_nodes(self, output: str) -> int:
        """Of the whole model, or 0 if none of them comes before this output."""
        return self._count if output in self._rounded else 0

    @functools.cached_property
    def can_vary(self) -> set[str]:
        """The outputs that have elements, and depend on the values of the inputs."""
        signature = signature_of(self._model.graph)
        varying = self._index.downstream(port.name for port in signature.inputs)
        return {port.name for port in signature.outputs if port.name in varying and 0 not in (port.dims or ())}
