"""Reading which nodes went to NNPA from onnx-mlir's ZHigh IR."""

from __future__ import annotations

import re
from pathlib import Path

from checkmodel.backends import mlir
from checkmodel.graph import walk
from checkmodel.tensors.protos import pb
from checkmodel.values.results import Accelerator

_OPERATION = re.compile(r'= "?(zhigh|onnx)\.(\w+)')
_STRING = r'"((?:[^"\\]|\\.)*)"'
_NAME = re.compile(rf"(?:onnx_node_name = |loc\(|[\[ ](?=\"[^\"]*\"[],])){_STRING}")
_ALIAS = re.compile(r"#loc[0-9]*")
# Operations that only move data. The compiler wraps them around a placed node, and gives them its location.
_MOVES_DATA = re.compile(
    "(Un)?[sS]tick.*|Quantized(Un)?[sS]tick|.*(To|From)DLF16|DLF16To.*|Constant|NoValue|Pad|Reshape|Transpose|Concat|Dim|Shape"
    "|Slice|Split.*|Squeeze.*|Unsqueeze.*|Expand|Gather|Flatten|Identity|Cast|LayoutTransform|ExtendedLayoutTransform"
    "|Im2Col|ReverseSequence|UpsampleAndPad"
)
# What is fused into the call before it, and may leave no trace of its own.
_FUSES = ("Relu", "Add", "Log", "BatchNormalization", "Mul", "Div", "Erf")


def _unescape(text: str) -> str:
    raw = re.sub(
        rb"\\([0-9A-F]{2}|.)", lambda m: bytes.fromhex(m[1].decode()) if len(m[1]) == 2 else m[1], text.encode()
    )
    return raw.decode(errors="replace")


def read_placement(path: Path, model: pb.ModelProto | None) -> Accelerator:
    aliases: dict[str, str] = {}
    operations: list[tuple[str, str, str]] = []
    for line in mlir.line_starts(path):
        if line.startswith("#loc"):
            alias, _, meaning = line.partition(" = ")
            aliases[alias] = meaning
        elif (found := _OPERATION.search(line)) and not _MOVES_DATA.fullmatch(found[2]):
            operations.append((found[1], found[2], line))

    def names(text: str, depth: int = 0) -> set[str]:
        inner = (names(aliases.get(alias, ""), depth + 1) for alias in _ALIAS.findall(text) if depth < 8)
        return set(map(_unescape, _NAME.findall(text))).union(*inner)

    on, off = (
        {name for side, _, line in operations if side == dialect for name in names(line)}
        for dialect in ("zhigh", "onnx")
    )
    calls = [f"{operator} call {number}" for number, (side, operator, _) in enumerate(operations, 1) if side == "zhigh"]
    if model is None:
        return Accelerator("NNPA", calls, sorted(off))
    nodes = [node for node in walk.all_nodes(model) if node.op_type != "Constant"]
    off |= {part for name in off for part in re.sub(r"_[0-9]+$", "", name).split("-")} - on
    placed: dict[str, None] = {}
    results: set[str] = set()
    for node in nodes if calls else ():
        fused = node.op_type in _FUSES and not results.isdisjoint(node.input)
        # Without locations, all that is left to go by is which nodes are no longer on the CPU.
        if node.name not in off and not _MOVES_DATA.fullmatch(node.op_type) and (node.name in on or fused or not on):
            placed[node.name] = None
            results.update(node.output)
    return Accelerator("NNPA", list(placed) or calls, [node.name for node in nodes if node.name not in placed])
