"""Opening an If, a Loop, a Scan or a call, so that reduction can go on among the nodes inside."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.diagnose.reduce.recording import Recording
from checkmodel.graph import walk
from checkmodel.graph.align.likeness import fingerprint
from checkmodel.graph.names import name_nodes
from checkmodel.graph.rewrite import inline
from checkmodel.graph.rewrite.cut import Cutter
from checkmodel.graph.signature import dims_of, type_of
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Value, Values

_MOST_ITERATIONS = 64
_BRANCHES = ("then_branch", "else_branch")


class Opening(NamedTuple):
    recording: Recording
    body_values: set[str]  # those that were a body's; none for a call


def openings(outer: Recording, candidate: Candidate, node: pb.NodeProto) -> Iterator[Opening]:
    """The candidate with `node` replaced by its insides: each branch, or each iteration in turn."""
    protos = [build.model().proto for build in dict.fromkeys((candidate.trusted, candidate.suspect))]
    matches = [next((own for own in proto.graph.node if _is_counterpart(own, node)), None) for proto in protos]
    sites = [(proto, match) for proto, match in zip(protos, matches, strict=True) if match is not None]
    if len(sites) < len(protos) or not _take_the_same(sites):
        return
    trusted_node, stem = sites[0][1], next(name for name in node.output if name and name in sites[0][1].output)
    constants = walk.constant_tensors(protos[0].graph)

    def value(name: str) -> Value:
        return (
            candidate.trusted.model().read(constants[name])
            if name in constants and name not in outer.values
            else outer.values.get(name)
        )

    def opening(opened: list[tuple[pb.ModelProto, set[str]]], more: Values) -> Opening | None:
        inputs = {**candidate.suspect.inputs, **candidate.trusted.inputs, **more}
        (trusted, trusted_values), (suspect, suspect_values) = opened[0], opened[-1]
        # There is none of a branch that these inputs were never meant for.
        recording = outer.of_models(trusted, suspect, inputs, (*outer.inside, node.name))
        if recording is None:
            return None
        return Opening(recording, trusted_values | {recording.alignment.names.get(own, own) for own in suspect_values})

    if all(inline.function_of(match, proto) for proto, match in sites):
        yield from filter(None, [opening([(_with_call_expanded(*site), set()) for site in sites], {})])
    elif trusted_node.op_type != node.op_type:
        return
    elif walk.operator(node) == "If":
        taken = _holds(value(trusted_node.input[0]))
        branches = _BRANCHES[:: 1 if taken else -1]
        theirs = _matching_branches(outer, candidate, [own for _, own in sites], branches) if sites[1:] else branches
        for pair in zip(branches, theirs, strict=False):
            opened = [_with_body(*site, branch, [], stem) for site, branch in zip(sites, pair, strict=False)]
            yield from filter(None, [opening(opened, {})])
    elif walk.operator(node) in ("Loop", "Scan"):
        operands, results = [value(name) for name in trusted_node.input], None
        for iteration in range(_MOST_ITERATIONS):
            step = (_loop_step if node.op_type == "Loop" else _scan_step)(trusted_node, operands, results, iteration)
            if step is None:
                return
            opened = [_with_body(*site, "body", step, stem) for site in sites]
            inner = opening(opened, {_port(stem, index): item for index, item in enumerate(step)})
            if inner is None:
                return
            yield inner
            results = [inner.recording.values.get(info.name) for info in inner.recording.trusted.model.graph.output]


def _holds(condition: Value) -> bool:
    return isinstance(condition, Tensor) and bool(condition.stored().any())


def _matching_branches(
    outer: Recording, candidate: Candidate, nodes: Sequence[pb.NodeProto], branches: Sequence[str]
) -> Sequence[str]:
    """The suspect's for these of the trusted model's, of which the first is taken. A tool may negate and swap.

    There are none if it has only swapped them: the If itself is then at fault.
    """
    models = [build.model() for build in (candidate.trusted, candidate.suspect)]

    def prints(side: int, branch: str) -> Counter[str]:
        body = walk.attribute(nodes[side], branch)
        constants = {**walk.constant_tensors(models[side].proto.graph), **walk.constant_tensors(body)}
        return Counter(
            own for node in body.node for own in (node.op_type, fingerprint(node, constants, models[side].read))
        )

    straight, crossed = (
        sum((prints(0, ours) & prints(1, theirs)).total() for ours, theirs in zip(branches, order, strict=True))
        for order in (branches, branches[::-1])
    )
    proto, name = models[1].proto, nodes[1].input[0]
    if straight > crossed or (own := outer.of_models(proto, proto, candidate.suspect.inputs)) is None:
        return branches
    constants = walk.constant_tensors(proto.graph)
    condition = models[1].read(constants[name]) if name in constants else own.values.get(name)
    if _BRANCHES[not _holds(condition)] != branches[0]:
        return branches[::-1]
    return branches if straight == crossed else ()


def _is_counterpart(first: pb.NodeProto, second: pb.NodeProto) -> bool:
    return any(name and name in second.output for name in first.output)


def _take_the_same(sites: Sequence[tuple[pb.ModelProto, pb.NodeProto]]) -> bool:
    """The bodies of two loops get their values by position, so those have to mean the same in both."""
    (_, first), (proto, last) = sites[0], sites[-1]
    if walk.operator(last) not in ("Loop", "Scan"):
        return True
    constants = Cutter(proto).constants
    if (len(first.input), len(first.output)) != (len(last.input), len(last.output)):
        return False
    operands = zip(first.input, last.input, strict=True)
    results = zip(first.output, last.output, strict=True)
    return all(ours == theirs or theirs in constants for ours, theirs in operands) and all(
        ours == theirs or theirs not in first.output for ours, theirs in results
    )


def _loop_step(
    node: pb.NodeProto, operands: list[Value], results: list[Value] | None, iteration: int
) -> list[Value] | None:
    trips, condition, *carried = operands
    if results is not None:
        condition, carried = results[0] if node.input[1] else None, results[1 : 1 + len(carried)]
    spent = isinstance(trips, Tensor) and iteration >= trips.stored().reshape(-1)[0]
    if iteration and (spent or (isinstance(condition, Tensor) and not condition.stored().any())):
        return None
    return [Tensor.from_numpy(np.int64(iteration)), Tensor.from_numpy(True), *carried]


def _scan_step(
    node: pb.NodeProto, operands: list[Value], results: list[Value] | None, iteration: int
) -> list[Value] | None:
    if len(operands) != len(walk.attribute(node, "body").input):
        return None  # opset 8's Scan, which also takes lengths, and runs a batch of sequences
    scanned = walk.attribute(node, "num_scan_inputs")
    step = (results or operands)[: len(operands) - scanned]
    axes, backwards = (
        walk.attribute(node, name, [0] * scanned) for name in ("scan_input_axes", "scan_input_directions")
    )
    for whole, axis, backward in zip(operands[-scanned:], axes, backwards, strict=True):
        if not isinstance(whole, Tensor) or iteration >= whole.shape[axis]:
            return None
        part = np.asarray(np.take(whole.stored(), -1 - iteration if backward else iteration, axis))
        step.append(Tensor(whole.dtype, part.shape, part))
    return step


def _port(stem: str, index: int) -> str:
    return f"{stem}/input{index}"


def _with_call_expanded(proto: pb.ModelProto, call: pb.NodeProto) -> pb.ModelProto:
    function, opened = inline.function_of(call, proto), walk.copy_of(proto)
    assert function
    nodes = [
        inner for node in proto.graph.node for inner in (inline.expand_call(call, function) if node == call else [node])
    ]
    walk.replace_items(opened.graph.node, nodes)
    inline.import_function_opsets(opened)
    if not any(inline.function_of(node, opened) for node in walk.nested_nodes(nodes)):
        del opened.functions[:]
    if len({node.name for node in nodes}) < len(nodes):
        name_nodes(opened)
    return opened


def _with_body(
    proto: pb.ModelProto, node: pb.NodeProto, attribute: str, step: Sequence[Value], stem: str
) -> tuple[pb.ModelProto, set[str]]:
    """The opened model, and the values that were the body's.

    A branch takes the node's place. One iteration of a loop ends the graph, with its own inputs and outputs.
    """
    body, opened = pb.GraphProto(), walk.copy_of(proto)
    body.CopyFrom(walk.attribute(node, attribute))
    graph, is_branch = opened.graph, attribute != "body"
    names = {name: f"{stem}/{name}" for name in walk.defined_names(body)}
    names.update((info.name, _port(stem, index)) for index, info in enumerate(body.input))
    ends = list(node.output) if is_branch else [f"{stem}/output{index}" for index in range(len(body.output))]
    made = {name for inner in body.node for name in inner.output}
    copies = []
    for info, end in zip(body.output, ends, strict=True):
        if info.name in made and names[info.name] not in ends:
            names[info.name] = end
        else:
            copies.append(
                pb.NodeProto(
                    op_type="Identity", name=f"{node.name}:{end}", input=[names.get(info.name, info.name)], output=[end]
                )
            )
    inline.rename_graph(body, lambda name: names.get(name, name))
    position = list(graph.node).index(node)
    walk.replace_items(
        graph.node, [*graph.node[:position], *body.node, *copies, *(graph.node[position + 1 :] if is_branch else [])]
    )
    graph.initializer.extend(body.initializer)
    graph.value_info.extend(body.value_info)
    opened.ir_version = max(opened.ir_version, 4)
    if not is_branch:
        for index, (info, value) in enumerate(zip(body.input, step, strict=True)):
            typed = info.type.HasField("sequence_type") or (
                isinstance(value, Tensor) and len(dims_of(info.type) or ()) == len(value.shape) > 0
            )
            graph.input.add(name=_port(stem, index), type=info.type if typed else type_of(value))
        walk.replace_items(graph.output, (pb.ValueInfoProto(name=end) for end in ends))
        for info, own in zip(graph.output, body.output, strict=True):
            if own.HasField("type"):
                info.type.CopyFrom(own.type)
    return opened, {*names.values(), *ends}
