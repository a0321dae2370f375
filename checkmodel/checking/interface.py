"""Whether --test-model takes and gives the shapes that the model does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from checkmodel.values.ports import Dim, Port, Signature
from checkmodel.values.results import Notice
from checkmodel.values.text import listing, shape_text


def interface_warnings(model: Signature, test_model: Signature) -> Iterator[Notice]:
    if model is test_model:
        return
    open_symbols = {size for port in model.inputs for size in port.dims or () if isinstance(size, str)}

    def differs(own: Dim, other: Dim, is_input: bool) -> bool:
        if isinstance(own, int) and isinstance(other, int):
            return own != other
        if is_input:
            return isinstance(own, int) != isinstance(other, int)
        # A tool may work out a size that the model leaves unsaid, but not one that follows the inputs.
        return own in open_symbols and isinstance(other, int)

    changes = [
        f"{verb} {theirs.name} as {shape_text(theirs.dims)}, not {shape_text(ours.dims)}"
        for verb, pairs in (
            ("takes", _pairs(model.inputs, test_model.inputs)),
            ("gives", _pairs(model.outputs, test_model.outputs)),
        )
        for ours, theirs in pairs
        if ours.dims is not None
        and theirs.dims is not None
        and (
            len(ours.dims) != len(theirs.dims)
            or any(differs(*pair, verb == "takes") for pair in zip(ours.dims, theirs.dims, strict=True))
        )
    ]
    if changes:
        yield Notice("interface-differs", f"the test model {listing(changes, 3)}")


def _pairs(ours: Sequence[Port], theirs: Sequence[Port]) -> list[tuple[Port, Port]]:
    by_name = {port.name: port for port in theirs}
    if any(port.name in by_name for port in ours):
        return [(port, by_name[port.name]) for port in ours if port.name in by_name]
    return list(zip(ours, theirs, strict=False))
