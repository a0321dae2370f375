"""The narrow number formats that only one of two models computes in."""

from __future__ import annotations

from checkmodel.backends.device import NumberFormat
from checkmodel.graph import walk
from checkmodel.graph.read.computed_types import mentioned_types
from checkmodel.graph.rewrite.quantised import is_quantising
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb

HALVES = {
    dtypes.FLOAT16.code: NumberFormat("float16", 0.05),
    dtypes.BY_NAME["bfloat16"].code: NumberFormat("bfloat16", 0.25),
}


QUANTISED = NumberFormat("quantisation", 0.75)


def formats_of(model: pb.ModelProto) -> set[NumberFormat]:
    halves = {HALVES[code] for code in mentioned_types(model) if code in HALVES}
    return halves | {QUANTISED} if any(map(is_quantising, walk.all_nodes(model))) else halves


def narrower_format(trusted: pb.ModelProto | None, suspect: pb.ModelProto | None) -> NumberFormat | None:
    """A number format that only the suspect model computes in."""
    if trusted is None or suspect is None or trusted is suspect:
        return None
    return max(formats_of(suspect) - formats_of(trusted), key=lambda found: found.worst_share, default=None)
