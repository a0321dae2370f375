"""Reading which nodes went to NNPA from onnx-mlir's ZHigh IR."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from checkmodel.backends import mlir
from checkmodel.backends.onnx_mlir.emulation.call_log import kind_of
from checkmodel.graph import walk
from checkmodel.graph.rewrite.eight_bits import INTEGER_PRODUCTS
from checkmodel.graph.rewrite.inline import function_of
from checkmodel.tensors.protos import pb
from checkmodel.values.results import Accelerator

_OPERATION = re.compile(r'= "?(zhigh|onnx)\.(\w+)')
STRING = r'"((?:[^"\\]|\\.)*)"'
_NAME = re.compile(rf"(?:onnx_node_name = |loc\(|[\[ ](?=\"[^\"]*\"[],])){STRING}")
_ALIAS = re.compile(r"#loc[0-9]*")
# Operations that only move data. The compiler wraps them around a placed node, and gives them its location.
_MOVES_DATA = re.compile(
    "(Un)?[sS]tick.*|Quantized(Un)?[sS]tick|.*(To|From)DLF16|DLF16To.*|Constant|NoValue|Pad|Reshape|Transpose|Concat|Dim|Shape"
    "|Slice|Split.*|Squeeze.*|Unsqueeze.*|Expand|Gather|Flatten|Identity|Cast|LayoutTransform|ExtendedLayoutTransform"
    "|Im2Col|ReverseSequence|UpsampleAndPad"
)
# What is fused into the call before it, and may leave no trace of its own.
_FUSES = ("Relu", "Add", "Log", "BatchNormalization", "Mul", "Div", "Erf")
_QUANTISED, _BESIDE_A_PRODUCT, _LONGEST_PATTERN = "QuantizedMatMul", ("Add", "Mul", "Cast"), 8
_NOT_FOR_SCALES = ("MatMul", "Gemm", "Conv", "Conv2D", "DynamicQuantizeLinear", *INTEGER_PRODUCTS)


def unescape(text: str) -> str:
    raw = re.sub(
        rb"\\([0-9A-F]{2}|.)", lambda m: bytes.fromhex(m[1].decode()) if len(m[1]) == 2 else m[1], text.encode()
    )
    return raw.decode(errors="replace")


class _Operation(NamedTuple):
    is_on_nnpa: bool
    operator: str
    names: set[str]  # of the model's nodes that it comes from


class Placement(NamedTuple):
    accelerator: Accelerator
    sites: dict[str, list[str]]  # for each kind of call, the nodes that make it, in their order


def _read_operations(path: Path) -> list[_Operation]:
    aliases: dict[str, str] = {}
    lines: list[tuple[str, str, str]] = []
    for line in mlir.line_starts(path):
        if line.startswith("#loc"):
            alias, _, meaning = line.partition(" = ")
            aliases[alias] = meaning
        elif (found := _OPERATION.search(line)) and not _MOVES_DATA.fullmatch(found[2]):
            lines.append((found[1], found[2], line))

    def names(text: str, depth: int = 0) -> set[str]:
        inner = (names(aliases.get(alias, ""), depth + 1) for alias in _ALIAS.findall(text) if depth < 8)
        return set(map(unescape, _NAME.findall(text))).union(*inner)

    return [_Operation(dialect == "zhigh", operator, names(line)) for dialect, operator, line in lines]


def read_placement(path: Path, model: pb.ModelProto | None) -> Placement:
    operations = _read_operations(path)
    calls = [own for own in operations if own.is_on_nnpa]
    on = {name for own in calls for name in own.names}
    off = {name for own in operations if not own.is_on_nnpa for name in own.names}
    numbered = [f"{own.operator} call {number}" for number, own in enumerate(operations, 1) if own.is_on_nnpa]
    if model is None:
        in_8_bits = [name for name in numbered if name.startswith(_QUANTISED)]
        return Placement(Accelerator("NNPA", numbered, sorted(off), in_8_bits), {})
    nodes = [node for node in walk.all_nodes(model) if node.op_type != "Constant" and not function_of(node, model)]
    off |= {part for name in off for part in re.sub(r"_[0-9]+$", "", name).split("-")} - on
    sources = _Sources(nodes, operations)
    made_from = [sources.of_quantised(own) if own.operator == _QUANTISED else sources.named_by(own) for own in calls]
    quantised = [own for call, own in zip(calls, made_from, strict=True) if call.operator == _QUANTISED]
    placed = {node.name for own in quantised for node in own if not _MOVES_DATA.fullmatch(node.op_type)}
    results: set[str] = set()
    for node in nodes if calls else ():
        fused = node.op_type in _FUSES and not results.isdisjoint(node.input)
        # Without locations, all that is left to go by is which nodes are no longer on the CPU.
        if node.name not in off and not _MOVES_DATA.fullmatch(node.op_type) and (node.name in on or fused or not on):
            placed.add(node.name)
        results.update(node.output if node.name in placed else ())
    placed = placed or {node.name for own in made_from for node in own}  # each is on NNPA only in part
    products = {node.name for own in quantised for node in own if _is_product(node)}
    if quantised and not on:
        products = {node.name for node in nodes if node.name in placed and _is_product(node)}
    names = list(dict.fromkeys(node.name for node in nodes))
    on_nnpa, in_8_bits = ([name for name in names if name in chosen] for chosen in (placed, products))
    accelerator = Accelerator("NNPA", on_nnpa or numbered, [name for name in names if name not in placed], in_8_bits)
    return Placement(accelerator, _sites(calls, made_from, has_bodies=any(any(walk.bodies(node)) for node in nodes)))


def _is_product(node: pb.NodeProto) -> bool:
    return walk.facts(node).span == "products" or node.op_type in INTEGER_PRODUCTS


class _Sources:
    """The model's nodes whose work an operation does."""

    def __init__(self, nodes: list[pb.NodeProto], operations: list[_Operation]) -> None:
        self._by_name = {node.name: (place, node) for place, node in enumerate(nodes)}
        self._producers = {name: node for node in nodes for name in node.output}
        # A quantised node's name is also on what the CPU works out for it, such as its scales.
        others = (own for own in operations if own.operator in _NOT_FOR_SCALES)
        self._done_elsewhere = {name for own in others for name in own.names}

    def named_by(self, operation: _Operation) -> list[pb.NodeProto]:
        found = (self._by_name[name] for name in operation.names if name in self._by_name)
        return [node for _, node in sorted(found, key=lambda entry: entry[0])]

    def of_quantised(self, operation: _Operation) -> list[pb.NodeProto]:
        """It may be named only after the Add or the Mul that ends its pattern. Its product is then the nearest."""
        named = self.named_by(operation)
        paths = [named] if any(map(_is_product, named)) else [[*named, node] for node in named]
        for path in paths:  # which grows
            if products := list(filter(_is_product, path)):
                return [*path, *(own for own in self._before(products[0]) if own.op_type == "DynamicQuantizeLinear")]
            before = (own for own in self._before(path[-1]) if own.op_type in _BESIDE_A_PRODUCT or _is_product(own))
            paths += [[*path, own] for own in before if len(path) < _LONGEST_PATTERN]
        return named

    def _before(self, node: pb.NodeProto) -> list[pb.NodeProto]:
        producers = (self._producers[name] for name in dict.fromkeys(node.input) if name in self._producers)
        return [own for own in producers if own.name not in self._done_elsewhere]


def _sites(calls: list[_Operation], made_from: list[list[pb.NodeProto]], has_bodies: bool) -> dict[str, list[str]]:
    """A branch or a loop upsets their order, so then only a kind with one site is known."""
    sites: dict[str, list[str]] = {}
    for call, nodes in zip(calls, made_from, strict=True):
        main = next(filter(_is_product, nodes), nodes[0] if nodes else None)
        sites.setdefault(kind_of(call.operator), []).append(main.name if main else "")
    return {kind: names for kind, names in sites.items() if len(names) == 1 or not has_bodies}
