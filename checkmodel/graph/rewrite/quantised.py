"""Where a quantised model's values mean what the float model's do.

Equal names do not say so. A quantiser drops a Relu, gives its output's name to the node before, and lets
QuantizeLinear clamp. The two models agree only after the DequantizeLinear.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from checkmodel.graph import walk
from checkmodel.graph.rewrite.new_nodes import make_node
from checkmodel.tensors.protos import pb

QUANTISE, DEQUANTISE = "QuantizeLinear", "DequantizeLinear"
CLAMPS, PRODUCTS = ("Relu", "Clip"), ("Conv", "ConvTranspose", "Gemm", "MatMul")
_WORDS = ("Quantize", "Dequantize", "QLinear", "Integer", "MatMulNBits", "QGemm", "QAttention")
_QUANTISABLE = (
    *(*PRODUCTS, "Gather", "GatherElements", "Add", "Mul", "Where", "Concat", "Split"),
    *("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool", "MaxPool", "Resize", "Pad", "CumSum"),
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Slice", "TopK", *CLAMPS),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "EmbedLayerNormalization"),
)
_INTEGER_SUFFIX = "_quantized"  # which the quantiser's operator format adds to a value's name


class Rounding(NamedTuple):
    """Two nodes that round a value to the steps of an integer type."""

    quantise: pb.NodeProto
    dequantise: pb.NodeProto


def is_quantising(node: pb.NodeProto) -> bool:
    return any(word in inner.op_type for inner in walk.nested_nodes([node]) for word in _WORDS)


def float_operator(node: pb.NodeProto) -> str:
    """The one whose work it does: MatMul for QLinearMatMul, MatMulInteger and MatMulNBits."""
    return re.sub(r"^(QLinear|Q(?=Gemm))|(Integer|IntegerToFloat|NBits)$", "", node.op_type)


def _readers(graph: pb.GraphProto) -> dict[str, list[pb.NodeProto]]:
    readers = defaultdict(list)
    for node in graph.node:
        for name in walk.reads(node):
            readers[name].append(node)
    return readers


def roundings(graph: pb.GraphProto) -> Iterator[Rounding]:
    """Only those whose two halves have the same scale and zero point. Any other pair changes the value."""
    readers, constants = _readers(graph), walk.constant_tensors(graph)

    def parameters(node: pb.NodeProto) -> list[object]:
        found = (constants.get(name, name) for name in node.input[1:])
        return [_nameless(item) if isinstance(item, pb.TensorProto) else item for item in found]

    for node in (node for node in graph.node if node.op_type == QUANTISE):
        undoing = (reader for reader in readers[node.output[0]] if reader.op_type == DEQUANTISE)
        yield from (Rounding(node, reader) for reader in undoing if parameters(reader) == parameters(node))


def _nameless(tensor: pb.TensorProto) -> pb.TensorProto:
    copy = pb.TensorProto()
    copy.CopyFrom(tensor)
    copy.ClearField("name")
    return copy


def align(floats: pb.GraphProto, quantised: pb.GraphProto) -> None:
    """Give `quantised` each of the float graph's names at the place where it means the same.

    The value is rounded once more after that place, which changes nothing. So whichever way the graph is cut
    there, each quantised node keeps the roundings on both its sides, and a compiler can still fuse them.
    """
    added = [*_after_roundings(floats, quantised), *_between_integer_nodes(floats, quantised)]
    quantised.node.extend(added)
    walk.sort_nodes(quantised)


def _after_roundings(floats: pb.GraphProto, quantised: pb.GraphProto) -> Iterator[pb.NodeProto]:
    originals = {name: node for node in floats.node for name in node.output}
    producers = {name: node for node in quantised.node for name in node.output}
    readers, outputs = _readers(quantised), {info.name for info in quantised.output}
    first = {rounding.quantise.input[0]: rounding for rounding in reversed(list(roundings(quantised)))}
    for name, rounding in first.items():
        if name not in originals or name not in producers or name in outputs:
            continue
        if any(reader.op_type != QUANTISE or reader.input != rounding.quantise.input for reader in readers[name]):
            continue
        producer = producers[name]
        reads_integers = any(is_quantising(producers[own]) for own in producer.input if own in producers)
        # Any other node merely stands between two that are quantised, and the rounding belongs to the next.
        if (reads_integers and producer.op_type in _QUANTISABLE) or producer.op_type != originals[name].op_type:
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


def _between_integer_nodes(floats: pb.GraphProto, quantised: pb.GraphProto) -> Iterator[pb.NodeProto]:
    """In the operator format, integers pass from node to node, each with its scale and zero point behind it."""
    defined, readers, float_readers = walk.defined_names(quantised), _readers(quantised), _readers(floats)
    for name in (name for node in floats.node for name in node.output):
        integers = name + _INTEGER_SUFFIX
        users = [node for node in readers[integers] if node.op_type.startswith(("QLinear", "QGemm"))]
        if name in defined or not users:
            continue
        following = float_readers[name]
        if len(following) == 1 and following[0].op_type in CLAMPS:
            if following[0].output[0] + _INTEGER_SUFFIX in defined:
                continue
            name = following[0].output[0]
        at = list(users[0].input).index(integers)
        parameters = users[0].input[at + 1 : at + 3]
        if name not in defined:
            yield make_node(DEQUANTISE, [integers, *parameters], name)
        yield make_node(QUANTISE, [name, *parameters], again := f"{name}/integers")
        for reader in (reader for reader in readers[integers] if reader.op_type != DEQUANTISE):
            reader.input[:] = [again if own == integers else own for own in reader.input]
