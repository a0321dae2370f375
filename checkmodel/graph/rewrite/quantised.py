"""Where a quantised model's values mean what the float model's do.

A quantiser drops a Relu, and lets the QuantizeLinear after the node before it clamp.
The two models agree only after the DequantizeLinear.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from checkmodel.graph import walk
from checkmodel.graph.index import Index
from checkmodel.graph.rewrite.new_nodes import make_node
from checkmodel.tensors.protos import pb

QUANTISE, DEQUANTISE = "QuantizeLinear", "DequantizeLinear"
# What ONNX Runtime's quantiser takes, besides products and clamps.
_QUANTISABLE = (
    *("Gather", "GatherElements", "Add", "Mul", "Where", "Concat", "Split"),
    *("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool", "MaxPool", "Resize", "Pad", "CumSum"),
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Slice", "TopK"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "EmbedLayerNormalization"),
)


class Rounding(NamedTuple):
    """Two nodes that round a value to the steps of an integer type."""

    quantise: pb.NodeProto
    dequantise: pb.NodeProto


def is_quantising(node: pb.NodeProto) -> bool:
    return any(walk.facts(inner).is_quantised for inner in walk.nested_nodes([node]))


def _is_quantisable(node: pb.NodeProto) -> bool:
    facts = walk.facts(node)
    return facts.span == "products" or facts.is_clamp or node.op_type in _QUANTISABLE


def _is_integer_kernel(node: pb.NodeProto) -> bool:
    facts = walk.facts(node)
    return facts.gives_integers and not facts.is_conversion


def roundings(graph: pb.GraphProto) -> Iterator[Rounding]:
    """Only those whose two halves have the same scale and zero point. Any other pair changes the value."""
    index = Index(graph)

    def parameters(node: pb.NodeProto) -> list[object]:
        found = (index.tensors.get(name, name) for name in node.input[1:])
        return [_nameless(item) if isinstance(item, pb.TensorProto) else item for item in found]

    for node in (node for node in graph.node if node.op_type == QUANTISE):
        undoing = (reader for reader in index.reading_nodes(node.output[0]) if reader.op_type == DEQUANTISE)
        yield from (Rounding(node, reader) for reader in undoing if parameters(reader) == parameters(node))


def _nameless(tensor: pb.TensorProto) -> pb.TensorProto:
    copy = pb.TensorProto()
    copy.CopyFrom(tensor)
    copy.ClearField("name")
    return copy


def align(floats: pb.GraphProto, quantised: pb.GraphProto, integers: Mapping[str, str]) -> None:
    """Give `quantised` each of the float graph's names at the place where it means the same.

    The value is rounded once more after that place, which changes nothing. So whichever way the graph is cut
    there, each quantised node keeps the roundings on both its sides, and a compiler can still fuse them.
    Its floats already have the names of the values that they stand for, and `integers` has the others by those.
    """
    added = [*_after_roundings(floats, quantised), *_between_integer_nodes(quantised, integers)]
    quantised.node.extend(added)
    walk.sort_nodes(quantised)


def _after_roundings(floats: pb.GraphProto, quantised: pb.GraphProto) -> Iterator[pb.NodeProto]:
    originals, index = Index(floats), Index(quantised)
    first = {rounding.quantise.input[0]: rounding for rounding in reversed(list(roundings(quantised)))}
    for name, rounding in first.items():
        original, producer = originals.maker(name), index.maker(name)
        if original is None or producer is None or name in index.outputs:
            continue
        if any(own.op_type != QUANTISE or own.input != rounding.quantise.input for own in index.reading_nodes(name)):
            continue
        reads_integers = any(map(is_quantising, filter(None, map(index.maker, producer.input))))
        # Any other node merely stands between two that are quantised, and the rounding belongs to the next.
        if (reads_integers and _is_quantisable(producer)) or producer.op_type != original.op_type:
            producer.output[list(producer.output).index(name)] = unrounded = f"{name}/unrounded"
            yield like(rounding.quantise, unrounded, f"{name}/integers")
            yield like(rounding.dequantise, f"{name}/integers", name)


def like(node: pb.NodeProto, operand: str, output: str, operator: str = "") -> pb.NodeProto:
    """One with the same scale and zero point, for another value or in the other direction."""
    operator = operator or node.op_type
    attributes = [own for own in node.attribute if operator == node.op_type or own.name in ("axis", "block_size")]
    return pb.NodeProto(
        op_type=operator,
        domain=node.domain,
        name=f"{output}:{operator}",
        input=[operand, *node.input[1:]],
        output=[output],
        attribute=attributes,
    )


def _between_integer_nodes(quantised: pb.GraphProto, by_name: Mapping[str, str]) -> Iterator[pb.NodeProto]:
    """In the operator format, integers pass from node to node, each with its scale and zero point behind it."""
    defined, index = walk.defined_names(quantised), Index(quantised)
    for name, integers in by_name.items():
        if not (users := [node for node in index.reading_nodes(integers) if _is_integer_kernel(node)]):
            continue
        at = list(users[0].input).index(integers)
        parameters = users[0].input[at + 1 : at + 3]
        if name not in defined:
            yield make_node(DEQUANTISE, [integers, *parameters], name)
        yield make_node(QUANTISE, [name, *parameters], again := f"{name}/integers")
        for reader in (reader for reader in index.reading_nodes(integers) if reader.op_type != DEQUANTISE):
            reader.input[:] = [again if own == integers else own for own in reader.input]
