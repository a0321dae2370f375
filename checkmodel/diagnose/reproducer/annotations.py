"""What an exporter wrote into a model for people to read. It often names paths, projects and data sets."""

from __future__ import annotations

from typing import Any

from checkmodel.graph import walk
from checkmodel.tensors.protos import pb

_OF_A_MODEL = ("producer_name", "producer_version", "domain", "model_version", "training_info")
_OF_ANY_PART = ("doc_string", "metadata_props")


def without_annotations(model: pb.ModelProto) -> pb.ModelProto:
    bare = walk.copy_of(model)
    bare.DiscardUnknownFields()
    for field in _OF_A_MODEL:
        bare.ClearField(field)
    nodes, graphs = list(walk.all_nodes(bare)), list(walk.all_graphs(bare))
    parts: list[Any] = [bare, *bare.functions, *graphs, *nodes, *walk.all_tensors(bare)]
    parts += [entry for node in nodes for entry in node.attribute]
    parts += [info for graph in graphs for info in (*graph.input, *graph.output, *graph.value_info)]
    parts += [info for function in bare.functions for info in getattr(function, "value_info", ())]
    for part in parts:
        for field in _OF_ANY_PART:
            if field in part.DESCRIPTOR.fields_by_name:
                part.ClearField(field)
    for graph in graphs:
        if not graph.name.isidentifier():
            graph.name = "main_graph"
    return bare
