"""What onnx-mlir's flags and config file ask NNPA to compute in 8 bits, and whether it has."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from checkmodel.graph import walk
from checkmodel.graph.rewrite.eight_bits import INTEGER_PRODUCTS, EightBits
from checkmodel.nnpa.config import Config, Rule
from checkmodel.tensors.protos import pb
from checkmodel.values.results import Accelerator, Doubt, Notice
from checkmodel.values.terms import NOT_QUANTISED
from checkmodel.values.text import listing

_DYNAMIC, _TYPES = "nnpa-quant-dynamic", "nnpa-quant-op-types"
_OF_FLOATS, _OF_INTEGERS = (_DYNAMIC, _TYPES), ("nnpa-cpu-dql", "nnpa-cpu-dql-scale")
FLAGS = (*_OF_FLOATS, *_OF_INTEGERS)


class Quantisation:
    def __init__(self, flags: Sequence[tuple[str, str | None]], rules: Sequence[Rule]) -> None:
        """`flags` are names with their values."""
        self._flags, self._rules, last = flags, rules, dict(flags)
        self._for_floats = [f"--{name}" for name in _OF_FLOATS if name in last]
        self._for_floats += ["quantize in the config file"] * any(rule.quantize for rule in rules)
        is_on = {name: (value or "").lower() not in ("0", "false") for name, value in last.items()}
        self._for_integers = [f"--{name}" for name in _OF_INTEGERS if is_on.get(name)]

    def _values(self, name: str) -> list[str]:
        return [part for own, value in self._flags if own == name for part in (value or "").split(",")]

    @property
    def eight_bits(self) -> EightBits:
        """As a z17 has them. The flag without a value overrules those with one."""
        modes, types = self._values(_DYNAMIC), [name.lower() for name in self._values(_TYPES)]
        if not modes or (types and "matmul" not in types):
            return EightBits()
        activations = [mode for mode in modes if mode.endswith("Activation")]
        return EightBits(self._is_not_excluded, "" not in modes and activations[-1:] == ["symActivation"])

    def _is_not_excluded(self, node: pb.NodeProto) -> bool:
        """The first rule that matches decides. One for a Gemm may mean a MatMul that the compiler has fused."""
        for rule in self._rules:
            is_of_its_type, spelt = rule.node_type.fullmatch(f"onnx.{node.op_type}"), rule.node_name.pattern
            if is_of_its_type and rule.node_name.fullmatch(node.name):
                return not rule.keeps_out_of_8_bits
            if rule.keeps_out_of_8_bits:
                continue
            spelt, is_of_gemms = spelt.replace("\\", ""), rule.node_type.fullmatch("onnx.Gemm")
            if is_of_gemms and (node.name in spelt or rule.node_name.fullmatch(f"add-{node.name}_0")):
                return True
            # Only the compiler knows which unnamed node it has called onnx.MatMul_1.
            if (is_of_its_type or is_of_gemms) and "onnx." in spelt and re.search(rf"{node.op_type}_\d+$", node.name):
                return True
        return True

    def doubts(self, cause: str) -> list[Notice]:
        """For a side that cannot quantise anything."""
        return _doubts([*self._for_floats, *self._for_integers], cause)

    def review(self, placed: Accelerator, nodes: Sequence[pb.NodeProto]) -> Iterator[Notice]:
        """Of what a z17 has run. `nodes` are the model's, with the names that `placed` uses."""
        floats = set(placed.quantised) - {node.name for node in nodes if walk.operator(node) in INTEGER_PRODUCTS}
        if not floats:
            idle = self._for_floats if placed.quantised else [*self._for_floats, *self._for_integers]
            yield from _doubts(idle, "no float product with constant weights ran in 8 bits")
        if unasked := [node.name for node in nodes if node.name in floats and not self.eight_bits.is_asked(node)]:
            what = f"the compiler has quantised {listing(unasked, 3)}, although the flags do not ask for that"
            yield Notice("precision-narrowed", f"{what}, so the tolerance does not allow for it")


def unsimulated_products(model: pb.ModelProto, config: Config, cause: str) -> list[Notice]:
    """A z17 takes a model's own integer products without any flag, so a pass with them on the CPU says nothing."""
    nodes = (node for node in walk.all_nodes(model) if walk.operator(node) in INTEGER_PRODUCTS)
    rules = ((node, config.rule_for(node.op_type, [node.name])) for node in nodes)
    names = [node.name or node.op_type for node, rule in rules if not rule or rule.device != "cpu"]
    return [Doubt(NOT_QUANTISED, f"{listing(names, 3)} stayed on the CPU, unlike on a z17: {cause}")] if names else []


def _doubts(flags: Sequence[str], cause: str) -> list[Notice]:
    return [Doubt(NOT_QUANTISED, f"{' and '.join(flags)} quantised nothing: {cause}")] if flags else []
