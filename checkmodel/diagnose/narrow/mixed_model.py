"""A quantised or converted model with some nodes as the float model has them: what its maker would make of a list."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.graph import walk
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite import inline, quantised
from checkmodel.graph.rewrite.cut import prune
from checkmodel.graph.rewrite.new_nodes import make_node
from checkmodel.graph.rewrite.quantised import DEQUANTISE, QUANTISE, like
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor

_PREFIX = "checkmodel/float/"


class Mixer:
    def __init__(self, recording: Recording, units: Sequence[Unit], halves: Collection[int]) -> None:
        """`halves` are the element types that count as narrow. Without any, the suspect is quantised."""
        self._recording, self._units, self.halves = recording, units, halves
        self._types = Types(recording.suspect.model)
        roundings = quantised.roundings(recording.suspect.model.graph)
        self._edges = {name for unit in units for name in unit.outputs}
        self._edges.update(info.name for info in recording.trusted.model.graph.input)
        self._entries = {own.dequantise.output[0]: own for own in roundings if own.quantise.input[0] in self._edges}
        self._entering = {name for own in self._entries.values() for node in own for name in node.output}
        self.narrow = [unit for unit in units if self._is_narrow(unit)]

    def _is_narrow(self, unit: Unit) -> bool:
        """A node that only reads what was rounded for another is not."""
        nodes = self._recording.nodes_of([unit])
        if any(self._types.element_type(name) in self.halves for node in nodes for name in node.output):
            return not self._recording.trusted.constants.issuperset(unit.outputs)
        is_product = any(walk.facts(node).span == "products" for node in nodes)
        return any(
            quantised.is_quantising(node) and (is_product or node.output[0] not in self._entering) for node in nodes
        )

    def _rounded_inputs(self, units: Iterable[Unit]) -> dict[str, str]:
        """For each value that these units round as they read it, the rounded value."""
        made = (name for node in self._recording.nodes_of(list(units)) for name in node.output)
        return {self._entries[name].quantise.input[0]: name for name in made if name in self._entries}

    def with_floats(self, kept: Collection[Unit]) -> pb.ModelProto:
        """As after a quantiser, a value stays rounded for all of its readers while one of them is quantised."""
        made = {name for unit in kept for name in unit.outputs}
        bystanders = [
            unit for unit in self._units if unit not in self.narrow and made & self._rounded_inputs([unit]).keys()
        ]
        still_rounded = self._rounded_inputs(unit for unit in self.narrow if unit not in kept)
        return self._mixed(self._recording.suspect.model, [*kept, *bystanders], still_rounded, {})

    def with_only_roundings(self, unit: Unit, part: pb.ModelProto) -> pb.ModelProto:
        """The unit's `part` with the float model's nodes between its roundings: the best that its scales allow."""
        part, sources, targets = walk.copy_of(part), {}, {}
        inputs = {info.name for info in part.graph.input}
        for node in list(part.graph.node):
            if node.op_type == QUANTISE and (name := node.input[0]) in inputs and name not in sources:
                sources[name] = f"{name}/rounded"
                part.graph.node.append(like(node, node.output[0], sources[name], DEQUANTISE))
            elif node.op_type == DEQUANTISE and (name := node.output[0]) in unit.outputs:
                targets[name], node.input[0] = f"{name}/exact", f"{name}/steps"
                part.graph.node.append(like(node, targets[name], node.input[0], QUANTISE))
        return self._mixed(part, [unit], sources, targets)

    def _mixed(
        self, narrow: pb.ModelProto, kept: Sequence[Unit], sources: dict[str, str], targets: dict[str, str]
    ) -> pb.ModelProto:
        """The kept units read `sources`, and write `targets`, in place of the values of those names."""
        trusted, proto = self._recording.trusted, walk.copy_of(narrow)
        indices = {index for unit in kept for index in unit.trusted}
        read = {name for index in indices for name in trusted.reads[index]}
        indices.update(trusted.producer[name] for name in read & trusted.literals)
        floats = pb.GraphProto(node=[trusted.nodes[index] for index in sorted(indices)])
        floats.initializer.extend(tensor for tensor in trusted.model.graph.initializer if tensor.name in read)
        own, written = walk.defined_names(floats), [name for unit in kept for name in unit.outputs]
        # Without casts they are wired straight in, so that an optimiser sees what it would after the quantiser.
        direct = {} if self.halves else {name: targets.get(name, name) for name in (*(read - own), *written)}
        for node in floats.node:
            node.name, node.input[:] = _PREFIX + node.name, [sources.get(name, name) for name in node.input]
        direct |= {name: name for name in sources.values()}
        inline.rename_graph(floats, lambda name: direct.get(name, _PREFIX + name))
        for node in proto.graph.node:
            node.output[:] = [
                f"{name}/replaced" if name in written and name not in targets else name for name in node.output
            ]
        for name in sorted(read - own) if self.halves else ():
            floats.node.append(_cast(name, _PREFIX + name, self._float_type(name)))
        for name in written if self.halves else ():
            floats.node.append(_cast(_PREFIX + name, name, self._types.element_type(name)))
        proto.graph.MergeFrom(floats)
        domains = {entry.domain for entry in proto.opset_import}
        proto.opset_import.extend(entry for entry in trusted.model.opset_import if entry.domain not in domains)
        prune(proto.graph)
        walk.sort_nodes(proto.graph)
        return proto

    def _float_type(self, name: str) -> int:
        value = self._recording.values.get(name)
        return value.dtype.code if isinstance(value, Tensor) else 0


def _cast(source: str, target: str, element_type: int) -> pb.NodeProto:
    """A value that is no tensor has no type to be cast to."""
    return (
        make_node("Cast", [source], target, to=element_type)
        if element_type
        else make_node("Identity", [source], target)
    )
