"""What tools do to the names and the order of a model's insides."""

import random

import onnx

WAYS = ("shifted", "shuffled", "fresh")


def graphs_in(graph):
    yield graph
    for entry in (entry for node in graph.node for entry in node.attribute if entry.HasField("g")):
        yield from graphs_in(entry.g)


def _mapping(names, way, dice):
    names = list(dict.fromkeys(names))
    others = {
        "shifted": names[1:] + names[:1],
        "shuffled": dice.sample(names, len(names)),
        "fresh": [f"n{number}" for number in range(len(names))],
    }
    return dict(zip(names, others[way], strict=True))


def _reorder(graph, dice):
    """Into another order that is valid."""
    pending, ordered = list(graph.node), []
    while pending:
        unmade = {name for node in pending for name in node.output}
        node = dice.choice([node for node in pending if unmade.isdisjoint(_reads(node))])
        pending.remove(node)
        ordered.append(node)
    del graph.node[:]
    graph.node.extend(ordered)


def _reads(node):
    bodies = (body for entry in node.attribute if entry.HasField("g") for body in graphs_in(entry.g))
    return {*node.input, *(name for body in bodies for inner in body.node for name in inner.input)} - {""}


def renamed(model, way="shuffled", seed=0, nodes=False, reorder=False):
    """A copy whose values, and if asked its nodes, have each other's names or new ones. Also the nodes' old names."""
    model, dice = onnx.ModelProto.FromString(model.SerializeToString()), random.Random(seed)
    if reorder:
        _reorder(model.graph, dice)
    graphs = list(graphs_in(model.graph))
    every_node = [node for graph in graphs for node in graph.node]
    ports = {"", *(info.name for info in (*model.graph.input, *model.graph.output))}
    infos = [own for graph in graphs for own in (*graph.input, *graph.output, *graph.value_info, *graph.initializer)]
    inner = [*(name for node in every_node for name in node.output), *(own.name for own in infos)]
    values = _mapping((name for name in inner if name not in ports), way, dice)
    for own in infos:
        own.name = values.get(own.name, own.name)
    names = _mapping((node.name for node in every_node if node.name), way, dice) if nodes else {}
    for node in every_node:
        node.name = names.get(node.name, node.name)
        for field in (node.input, node.output):
            field[:] = [values.get(name, name) for name in field]
    return model, {new: old for old, new in names.items()}
