"""Random operators without a seed: pinning them, and which outputs are left to chance where that is of no use."""

from __future__ import annotations

from pathlib import Path

from checkmodel.checking.plan.backends import Backends
from checkmodel.graph import walk
from checkmodel.graph.index import Index
from checkmodel.graph.model import Model
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.inline import flattened
from checkmodel.graph.writing import with_pinned_random
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Values
from checkmodel.values.case import Case
from checkmodel.values.terms import Reason


def unseeded_nodes(model: Model, surely: bool = True) -> list[pb.NodeProto]:
    return [] if model.outline is None else walk.unseeded_random_nodes(model.outline, surely)


def pinned(case: Case, backends: Backends, models: tuple[Model, Model], scratch: Path) -> tuple[Model, Model]:
    """The model and the test model. A saved reference may have been pinned, so --skip-ref pins too."""
    drawing = [model for model in dict.fromkeys(models) if unseeded_nodes(model, surely=False)]
    if not (drawing and (case.pin_random or case.skip_ref or _would_draw_alike(case, backends, models))):
        return models
    copies = {
        model: with_pinned_random(model, case.seed, scratch / f"pinned-{number}" / "model.onnx")
        for number, model in enumerate(drawing)
    }
    return copies.get(models[0], models[0]), copies.get(models[1], models[1])


def _would_draw_alike(case: Case, backends: Backends, models: tuple[Model, Model]) -> bool:
    """ONNX names no generator, so a seed means the same only to one release on one device, for the same nodes."""
    reference, test = backends.reference, backends.test
    if reference is None or not (test.follows_seeds or case.pin_random):
        return False
    generators = set()
    for side in (reference, test):
        device = None if side.simulated else side.describe_device()  # NNPA leaves random operators to the CPU
        generators.add((side.name, side.version, side.arch, device and device.name))
    ours, theirs = (unseeded_nodes(model, surely=False) for model in models)
    return len(generators) == 1 and _draws(ours) == _draws(theirs)


def _draws(nodes: list[pb.NodeProto]) -> list[object]:
    """Seeds go by position, so of several nodes only the names show that they are in the same order."""
    return [(node.op_type, list(node.output) if nodes[1:] else []) for node in nodes]


def left_to_chance(
    case: Case, backends: Backends, models: tuple[Model, Model], inputs: Values
) -> dict[str, tuple[Reason, ...]]:
    """How outputs may differ between sound sides. Noise that only the test model adds is its fault."""
    if not unseeded_nodes(models[0], surely=False) or _would_draw_alike(case, backends, models):
        return {}
    flat = flattened(models[0].proto)
    index, types = Index(flat.graph, nested=True), Types(flat)
    nodes = (node for node in walk.unseeded_random_nodes(flat, surely=False) if not _is_switched_off(node, inputs))
    random = index.downstream(name for node in nodes for name in node.output)
    resized = [
        name for node in index.reading_nodes(*random) for name in node.output if _has_a_new_size(node, name, types)
    ]
    found: dict[str, tuple[Reason, ...]] = dict.fromkeys(random & index.outputs, ("values",))
    return found | dict.fromkeys(index.downstream(resized, through_shapes=True) & index.outputs, ("values", "shape"))


def _is_switched_off(node: pb.NodeProto, inputs: Values) -> bool:
    modes = (inputs.get(name) for name, operand in walk.operands(node) if operand.role == "training mode")
    return any(isinstance(mode, Tensor) and not mode.numbers().any() for mode in modes)


def _has_a_new_size(node: pb.NodeProto, result: str, types: Types) -> bool:
    """One that is neither fixed nor an operand's, as that of NonZero."""
    known = {size for name in walk.reads(node) for size in types.dims(name) or ()}
    dims = types.dims(result)
    return dims is None or any(isinstance(size, str) and size not in known for size in dims)
