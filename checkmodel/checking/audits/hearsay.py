"""Where a difference from the oracle says nothing: it misreads an operator, or ONNX leaves the result open."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from checkmodel.backends import choice
from checkmodel.checking.audits.open_results import is_open
from checkmodel.graph import arithmetic, walk
from checkmodel.graph.index import Index
from checkmodel.graph.read.computed_types import computes
from checkmodel.graph.read.value_types import Types
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Values
from checkmodel.values.ports import Shape, static_sizes
from checkmodel.values.results import OutputResult

_SHORT_SUM = 1 / 8  # its terms times epsilon


def may_testify(
    disputed: Sequence[OutputResult],
    flat: pb.ModelProto,
    types: Types,
    values: Values,
    given: Values,
    witnessed: Collection[str],
) -> list[OutputResult]:
    """Those on which it is heard. `values` are all that it computed, and `given` the outputs of the sides.

    NumPy rounds every step of a 16-bit operator, so there it is heard only on what a second evaluator has `witnessed`.
    """
    index, misread = Index(flat.graph, nested=True), choice.misread_by_the_oracle(flat)

    def results(nodes: list[pb.NodeProto]) -> list[str]:
        return [name for node in nodes for name in node.output]

    unsettled = [node for node in index.nodes if walk.draws(node, flat, surely=False) or is_open(node, values)]
    unsettled += [node for node in flat.graph.node if _is_miscomputed(node, types, values)]
    unheard = index.downstream(results(misread + unsettled), through_shapes=True)
    narrow = index.downstream(results([node for node in index.nodes if _narrow_type(node, types)]))
    straying = index.downstream(results([node for node in index.nodes if _may_stray(node, types)]))
    blurred = {*narrow}.difference(witnessed).union(straying)

    def is_heard(output: OutputResult) -> bool:
        value, inferred = given.get(output.name), _shape(output.name, types)
        if output.name in unheard:
            return False
        if output.name in blurred:  # whose very shape may follow from a rounded value
            return output.reason == "shape" and isinstance(value, Tensor) and inferred not in (None, value.shape)
        return True

    return list(filter(is_heard, disputed))


def _shape(name: str, types: Types) -> Shape | None:
    sizes = static_sizes(types.dims(name))
    return None if sizes is None else tuple(sizes)


def _is_miscomputed(node: pb.NodeProto, types: Types, values: Values) -> bool:
    """ONNX's own inference contradicts the oracle, or that did not give the result at all."""
    for name in filter(None, node.output):
        if name not in values:
            return True
        shape, value = _shape(name, types), values[name]
        if isinstance(value, Tensor) and shape not in (None, value.shape):
            return True
    return False


def _narrow_type(node: pb.NodeProto, types: Types) -> dtypes.DType | None:
    """The coarsest float of at most 16 bits that it rounds to."""
    if not (computes(node) or walk.facts(node).action == "casts"):
        return None
    kinds = (dtypes.BY_CODE.get(types.element_type(name)) for name in (*node.input, *node.output))
    narrow = [kind for kind in kinds if kind and kind.inexact and kind.bits <= 16]
    return max(narrow, key=lambda kind: kind.epsilon, default=None)


def _may_stray(node: pb.NodeProto, types: Types) -> bool:
    """Runtimes approximate or saturate 8-bit products by design, and a long sum in a narrow type stalls."""
    if walk.facts(node).is_quantised:
        return True
    if not (dtype := _narrow_type(node, types)):
        return False
    terms = arithmetic.terms_of(node, types)
    return dtype.bits < 16 or not isinstance(terms, int) or terms * dtype.epsilon > _SHORT_SUM
